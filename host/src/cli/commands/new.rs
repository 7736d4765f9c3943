//! `oarlock new` writes a plugin project from the templates that are embedded in the binary.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};
use oarlock_core::model::{GroupKind, text};

use crate::cli::CommandResult;

static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/templates");
static WIT: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/wit");

/// Create a plugin project with a passing test case
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock new greeter
  oarlock new greeter --lang go
  oarlock new require-owner --policy --lang python")]
pub struct Args {
    /// The folder to make; its last part is the plugin's name
    name: PathBuf,
    /// The language
    #[arg(long, default_value = "rust")]
    lang: Language,
    /// Make a policy, not a reconciler
    #[arg(long)]
    policy: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    Go,
    Python,
    Js,
}

impl Args {
    pub fn run(self) -> CommandResult {
        let name = self
            .name
            .file_name()
            .and_then(|name| name.to_str())
            .unwrap_or_default();
        let is_usable = text::is_label(name)
            && name.len() <= 48
            && name.starts_with(|c: char| c.is_ascii_lowercase());
        ensure!(
            is_usable,
            "{name:?} cannot name a plugin; use at most 48 lower-case letters, digits and dashes, starting with a letter"
        );
        let is_free = !self.name.exists()
            || std::fs::read_dir(&self.name).is_ok_and(|mut entries| entries.next().is_none());
        ensure!(
            is_free,
            "{} exists already; choose another name",
            self.name.display()
        );

        let snake = name.replace('-', "_");
        let wasm = format!("{name}.wasm");
        let go_build =
            format!("CGO_ENABLED=0 GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o {wasm}");
        // `wit` is the folder for the WIT files, which Go's SDK does without.
        let (language, build, module, wit) = match self.lang {
            Language::Rust => (
                "rust",
                "cargo build --release --target wasm32-unknown-unknown",
                format!("target/wasm32-unknown-unknown/release/{snake}.wasm"),
                Some("oarlock-sdk/wit"),
            ),
            Language::Go => ("go", &*go_build, wasm, None),
            Language::Python => ("python", "sh build.sh", wasm, Some("wit")),
            Language::Js => ("js", "npm install && npm run build", wasm, Some("wit")),
        };
        let (role, world) = if self.policy {
            ("policy", "policy-plugin")
        } else {
            ("reconciler", "reconcile-plugin")
        };
        let kind: String = name
            .split('-')
            .filter(|word| !word.is_empty())
            .map(|word| word[..1].to_uppercase() + &word[1..])
            .collect();
        let plural = GroupKind::new("v1", &kind).usual_plural();

        let template_text = |file: &str| {
            TEMPLATES
                .get_file(format!("{language}/{file}"))
                .and_then(|file| file.contents_utf8())
                .unwrap_or_default()
        };
        let placeholders = [
            ("needs", template_text("needs.md").trim_end()),
            ("name", name),
            ("kind", &kind),
            ("singular", &kind.to_lowercase()),
            ("plural", &plural),
            ("world", world),
            ("build", build),
            ("module", &module),
            ("version", env!("CARGO_PKG_VERSION")),
        ];

        let write = || {
            for folder in [
                format!("any/{role}"),
                format!("{language}/common"),
                format!("{language}/{role}"),
            ] {
                let template = TEMPLATES
                    .get_dir(&folder)
                    .context("a template is missing")?;
                copy(template, folder.as_ref(), &self.name, &placeholders)?;
            }
            match wit {
                Some(folder) => copy(&WIT, "".as_ref(), &self.name.join(folder), &[]),
                None => Ok(()),
            }
        };
        write().with_context(|| self.name.display().to_string())?;
        say!(
            "Made {}. Next:\n  cd {0}\n  {build}\n  oarlock test {module} cases",
            self.name.display()
        );
        Ok(true)
    }
}

/// Copies a template folder, replacing each `@word@` with its value. A file whose real name would
/// confuse Cargo or git is stored with the extension `.in`, which is removed here.
fn copy(from: &Dir<'_>, root: &Path, to: &Path, placeholders: &[(&str, &str)]) -> Result<()> {
    for file in from.files() {
        let mut path = to.join(file.path().strip_prefix(root)?);
        if path.extension().is_some_and(|end| end == "in") {
            path.set_extension("");
        }
        let mut text = file
            .contents_utf8()
            .context("a template is not text")?
            .to_owned();
        for (word, value) in placeholders {
            text = text.replace(&format!("@{word}@"), value);
        }
        std::fs::create_dir_all(path.parent().unwrap_or(to))?;
        std::fs::write(path, text)?;
    }
    for folder in from.dirs() {
        if !folder.path().ends_with("__pycache__") {
            copy(folder, root, to, placeholders)?;
        }
    }
    Ok(())
}
