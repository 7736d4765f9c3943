//! The global flags, and what they give access to: the cluster, registries and plugins.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use oarlock_core::{
    api::{Endpoint, FilesSource, OciSource, PluginSource},
    guest::PluginType,
    model::Managed,
};
use oarlock_disk::DiskCache;
use oarlock_kube::Api;
use oarlock_live::LiveCluster;
use oarlock_manifests::module;
use oarlock_modules::{Pick, Picks, Registries, Sources, with_files};
use oarlock_sandbox::{Plugin, Runtime};

use crate::{output::spinner, reader, reader::ClusterReader};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the Pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The namespace of the host, its service accounts and its modules
    #[arg(
        long,
        global = true,
        env = "OARLOCK_HOST_NAMESPACE",
        default_value = "oarlock-system",
        value_name = "NAME"
    )]
    pub host_namespace: String,
    /// Speak plain HTTP to this registry; may be repeated
    #[arg(
        long,
        global = true,
        env = "OARLOCK_INSECURE_REGISTRY",
        value_delimiter = ',',
        value_name = "HOST"
    )]
    insecure_registry: Vec<String>,
    /// Also trust the PEM certificates in this file for registries
    #[arg(long, global = true, env = "OARLOCK_REGISTRY_CA", value_name = "FILE")]
    registry_ca: Option<PathBuf>,
    /// Reach this endpoint by another URL, such as that of a port-forward; may be repeated
    #[arg(long, global = true, env = "OARLOCK_VIA", value_delimiter = ',', value_name = "ENDPOINT=URL", value_parser = parse_via)]
    via: Vec<(String, String)>,
    /// Where modules and their compiled code are kept [default: ~/.cache/oarlock]
    #[arg(long, global = true, env = "OARLOCK_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

/// The plugin that a command is given, compiled.
pub struct Opened {
    pub plugin: Arc<Plugin>,
    /// The module that PLUGIN names, without the `files` of [`Given::Argument`].
    pub module: Vec<u8>,
    pub given: Given,
}

/// How a command was given its plugin.
pub enum Given {
    Argument {
        /// The module's place in a registry, if it has one, and the digest of its manifest there.
        image: Option<(OciSource, String)>,
        /// What the host is to pack with the module.
        files: Option<Box<FilesSource>>,
    },
    /// It is the one that a spec names already.
    Spec,
}

/// The artifact that an argument names, if it starts with oci://.
pub fn oci_source(argument: &str) -> Option<OciSource> {
    Some(OciSource {
        image: argument.strip_prefix("oci://")?.to_owned(),
        ..OciSource::default()
    })
}

fn parse_via(argument: &str) -> Result<(String, String)> {
    let (name, url) = argument.split_once('=').context("it takes ENDPOINT=URL")?;
    Ok((name.into(), url.into()))
}

impl Global {
    /// The endpoint as this command reaches it. It is still the same system, whatever --via says.
    pub fn as_reached(&self, endpoint: &Endpoint) -> Endpoint {
        reader::as_reached(endpoint, &self.via)
    }

    /// Reads the cluster with the credentials of `api`.
    pub fn reader(&self, api: &Api) -> Result<ClusterReader> {
        let own = api.clone();
        let cluster = LiveCluster {
            api: api.clone(),
            client_for: Box::new(move |_| Ok(own.clone())),
            sources: self.sources(api)?,
            runtime: Arc::new(Runtime::new(self.cache())?),
        };
        Ok(ClusterReader::of_user(Arc::new(cluster), self.via.clone()))
    }

    async fn kube_config(&self) -> Result<kube::Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
            && std::env::var_os("KUBECONFIG").is_none();
        let config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            (None, None) if is_in_pod => kube::Config::infer().await?,
            (None, _) => kube::Config::from_kubeconfig(&options).await?,
        };
        Ok(config)
    }

    /// Connects to the cluster. Also returns the default namespace of the kubeconfig's context.
    pub async fn connect_with_namespace(&self) -> Result<(Api, String)> {
        let (api, namespace) = self.connect_as_host().await?;
        Ok((api.with_retries(), namespace))
    }

    /// Like [`Self::connect_with_namespace`], but a throttled request is not repeated, since the host
    /// has its own backoff.
    pub async fn connect_as_host(&self) -> Result<(Api, String)> {
        let config = self.kube_config().await.map_err(|error| {
            anyhow::anyhow!("no cluster is configured: {error}; set KUBECONFIG or --kubeconfig")
        })?;
        let namespace = config.default_namespace.clone();
        Ok((Api::new(config, &self.host_namespace)?, namespace))
    }

    pub async fn connect(&self) -> Result<Api> {
        Ok(self.connect_with_namespace().await?.0)
    }

    pub fn cache(&self) -> DiskCache {
        DiskCache::open(self.cache_dir.clone())
    }

    /// The settings for OCI registries. Credentials come from the user's Docker config.
    pub fn registries(&self) -> Result<Registries> {
        let read = |path: &PathBuf| {
            std::fs::read(path).with_context(|| format!("--registry-ca {}", path.display()))
        };
        let authorities = self.registry_ca.iter().map(read).collect::<Result<_>>()?;
        Ok(Registries {
            insecure: self.insecure_registry.clone(),
            authorities,
            use_docker_config: true,
            ..Registries::default()
        })
    }

    pub fn sources(&self, api: &Api) -> Result<Sources> {
        let plugin_dir = std::env::var_os("OARLOCK_PLUGIN_DIR").map(PathBuf::from);
        Ok(Sources {
            api: api.clone(),
            namespace: self.host_namespace.clone(),
            plugin_dir,
            team_api: None,
            registries: self.registries()?,
            cache: self.cache(),
            config_maps: None,
        })
    }

    /// Reads or pulls a PLUGIN argument.
    pub async fn read_module(&self, argument: &str) -> Result<Vec<u8>> {
        match oci_source(argument) {
            Some(oci) => Ok(self.pull_module(&oci).await?.0),
            None => module::read(argument.as_ref()),
        }
    }

    /// Returns the module, and the digest of its manifest.
    async fn pull_module(&self, oci: &OciSource) -> Result<(Vec<u8>, String)> {
        let repository = self.registries()?.open(oci, None)?;
        let pulled = repository
            .pull(&Pick::default(), Some(&self.cache()))
            .await?;
        Ok((pulled.bytes, pulled.artifact.manifest))
    }

    /// Pulls a gzipped archive, such as a chart.
    pub async fn pull_files(&self, oci: &OciSource) -> Result<Vec<u8>> {
        let repository = self.registries()?.open(oci, None)?;
        Ok(repository.pull_files(&Pick::default()).await?.bytes)
    }

    /// Compiles a module, packed with these files as the host would pack it.
    async fn compile(&self, module: &[u8], files: Option<&FilesSource>) -> Result<Arc<Plugin>> {
        let runtime = Runtime::new(self.cache())?;
        let Some(files) = files else {
            return runtime.load(module).await;
        };
        let mut archive = None;
        if let Some(oci) = &files.oci {
            let pulled = self.pull_files(oci).await;
            archive = Some(pulled.with_context(|| format!("the files of {}", oci.image))?);
        }
        let packed = with_files(module.to_vec(), files, archive).await?;
        runtime.load(&packed).await
    }

    /// Reads or pulls a PLUGIN argument and compiles it. Fails if it is not of `plugin_type`, when
    /// that is given.
    pub async fn open(&self, argument: &str, plugin_type: Option<PluginType>) -> Result<Opened> {
        let opened = self.open_with(argument, oci_source(argument), None).await?;
        if let Some(plugin_type) = plugin_type {
            let required = opened.plugin.require(plugin_type);
            required.with_context(|| format!("{argument} cannot be loaded"))?;
        }
        Ok(opened)
    }

    /// Like [`Self::open`], and packs the module with `files`. It is pulled from `oci`, if that is given.
    pub async fn open_with(
        &self,
        argument: &str,
        oci: Option<OciSource>,
        files: Option<FilesSource>,
    ) -> Result<Opened> {
        let _spinner = spinner(&format!("loading {argument}"));
        let open = async {
            let (module, image) = match oci {
                Some(oci) => {
                    let (module, manifest) = self.pull_module(&oci).await?;
                    (module, Some((oci, manifest)))
                }
                None => (module::read(argument.as_ref())?, None),
            };
            anyhow::Ok(Opened {
                plugin: self.compile(&module, files.as_ref()).await?,
                module,
                given: Given::Argument {
                    image,
                    files: files.map(Box::new),
                },
            })
        };
        open.await
            .with_context(|| format!("{argument} cannot be loaded"))
    }

    /// Opens the plugin that a resource's spec asks for. That is the latest one that the host has found for the spec's
    /// source, which needs no access to a registry.
    pub async fn open_stored(&self, api: &Api, resource: &Managed) -> Result<Opened> {
        if let Managed::Controller(stored) = resource
            && let Some(refusal) = stored.refusal.as_ref().filter(|it| it.stalled)
        {
            bail!("{}", refusal.message);
        }
        let source = resource.plugin().context("its spec.plugin is invalid")?;
        let _spinner = spinner(&format!("loading {source}"));
        let sources = self.sources(api)?;
        let open = async {
            let module = match resource.record_of_spec() {
                Some(record) => sources.recall(record).await?,
                None => {
                    sources
                        .fetch(&source, &Picks::default(), async {})
                        .await?
                        .module
                }
            };
            anyhow::Ok(Opened {
                plugin: self.compile(&module, None).await?,
                module,
                given: Given::Spec,
            })
        };
        open.await
            .with_context(|| format!("{source} cannot be loaded"))
    }

    /// Like [`Self::open_stored`], with no cluster, and so only for a module in a registry.
    pub async fn open_published(&self, source: &PluginSource) -> Result<Opened> {
        let open = async {
            let oci = source.oci.as_ref();
            let oci = oci.context("it is not in a registry, so name the module as PLUGIN")?;
            let (module, _) = self.pull_module(oci).await?;
            let plugin = self.compile(&module, source.files.as_ref()).await?;
            let digest = plugin.digest.to_string();
            ensure!(
                source
                    .sha256
                    .as_ref()
                    .is_none_or(|pinned| *pinned == digest),
                "its sha256 is {digest}, which is not that of spec.plugin.sha256"
            );
            Ok(Opened {
                plugin,
                module,
                given: Given::Spec,
            })
        };
        open.await
            .with_context(|| format!("{source} cannot be loaded"))
    }
}
