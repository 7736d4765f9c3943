//! Shows what a plugin would change, for `diff`, `rollout diff`, `load`, the web view and WasmPreviews. It writes nothing.
//!
//! | file | job |
//! |---|---|
//! | `controller`, `policy` | rehearse a plugin on what is live |
//! | `crds` | finds what would become of the CRDs that a plugin brings |
//! | `outlook` | says whether the host would hold the rollout |
//! | `print`, `verdicts` | put a controller's preview, and a policy's, into words |
//! | `counts` | words a preview for someone who may not read what the plugin has |
//! | `values` | shows how one field would change |
//! | `page` | prints those words, for a terminal or as Markdown |

mod controller;
mod counts;
mod crds;
mod outlook;
mod page;
mod policy;
mod print;
mod values;
mod verdicts;

pub use controller::{Preview, PreviewOptions};
pub use outlook::Outlook;
pub use page::{Page, PageOutput};
pub use policy::rehearse_policy;
pub use verdicts::VerdictGroups;
