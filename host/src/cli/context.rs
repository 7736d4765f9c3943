//! The global flags, and what they give access to: the cluster, registries and plugins.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use oarlock_core::{api::OciSource, guest::PluginType};
use oarlock_disk::DiskCache;
use oarlock_kube::Api;
use oarlock_manifests::module;
use oarlock_modules::{Registries, Sources};
use oarlock_sandbox::{Plugin, Runtime};

use crate::cli::output::spinner;

#[derive(clap::Args)]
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
    /// Where modules and their compiled code are kept [default: ~/.cache/oarlock]
    #[arg(long, global = true, env = "OARLOCK_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

/// The plugin that a PLUGIN argument names, compiled, with the bytes of its module.
pub struct Opened {
    pub plugin: Arc<Plugin>,
    pub module: Vec<u8>,
    /// The OCI reference, if the module came from a registry.
    pub image: Option<String>,
}

impl Global {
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
            registries: self.registries()?,
            cache: self.cache(),
            config_maps: None,
        })
    }

    /// Reads or pulls a PLUGIN argument.
    pub async fn read_module(&self, argument: &str) -> Result<Vec<u8>> {
        let Some(image) = argument.strip_prefix("oci://") else {
            return module::read(argument.as_ref());
        };
        let source = OciSource {
            image: image.to_owned(),
            ..OciSource::default()
        };
        let repository = self.registries()?.open(&source, None)?;
        Ok(repository.pull(None, &self.cache()).await?.module)
    }

    /// Reads or pulls a PLUGIN argument and compiles it. Fails if it is not of `plugin_type`, when
    /// that is given.
    pub async fn open(&self, argument: &str, plugin_type: Option<PluginType>) -> Result<Opened> {
        let _spinner = spinner(&format!("loading {argument}"));
        let image = argument.strip_prefix("oci://").map(str::to_owned);
        let open = async {
            let module = self.read_module(argument).await?;
            let plugin = Runtime::new(self.cache())?.load(&module).await?;
            if let Some(plugin_type) = plugin_type {
                plugin.require(plugin_type)?;
            }
            anyhow::Ok(Opened {
                plugin,
                module,
                image,
            })
        };
        open.await
            .with_context(|| format!("{argument} cannot be loaded"))
    }
}
