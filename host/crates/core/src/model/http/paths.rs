//! Matches a plugin's path against the globs of an endpoint.
//!
//! Servers differ in how they decode and normalise a path. So a wildcard never matches text that some server gives a
//! meaning of its own, and a path is sent exactly as it was matched.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use wildmatch::WildMatch;

use crate::model::ObjectKey;

const LONGEST_PATH: usize = 4096;
/// Some server takes each of these for a separator or for an escape, even after it has decoded the path.
const AMBIGUOUS: [char; 5] = ['\\', '%', ';', '?', '#'];
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Escapes text for one segment of a path.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// A path or a glob, decoded.
pub struct Path<'a> {
    segments: Vec<Cow<'a, str>>,
    parameters: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

impl<'a> Path<'a> {
    /// The error is the end of a sentence about the path.
    pub fn parse(text: &'a str) -> Result<Self, &'static str> {
        // A URL parser would escape or drop any other character, and so send another path than the one that is matched.
        let is_plain =
            |it: char| it.is_ascii_alphanumeric() || "-._~!$&'()*+,;=:@/?%[]".contains(it);
        if text.len() > LONGEST_PATH {
            return Err("is longer than 4 KiB");
        }
        if !text.chars().all(is_plain) {
            return Err("has a character that must be percent-encoded");
        }
        Self::split(text)
    }

    /// Like [`Self::parse`], for a glob, which may have placeholders.
    pub fn parse_glob(text: &'a str) -> Result<Self, &'static str> {
        let filled = text.replace("{namespace}", "a").replace("{name}", "a");
        if filled.contains(['{', '}']) {
            return Err("has a placeholder other than {namespace} and {name}");
        }
        Path::parse(&filled)?;
        let glob = Self::split(text)?;
        let inner = &glob.segments[..glob.segments.len() - 1];
        if inner.iter().any(|it| it == "**") {
            return Err("has ** before its last segment");
        }
        Ok(glob)
    }

    fn split(text: &'a str) -> Result<Self, &'static str> {
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        let path = path.strip_prefix('/').ok_or("does not begin with /")?;
        let decode = |segment| percent_decode_str(segment).decode_utf8();
        let segments: Result<Vec<_>, _> = path.split('/').map(decode).collect();
        let segments = segments.map_err(|_| "is not UTF-8 once it is decoded")?;
        if segments[..segments.len() - 1]
            .iter()
            .any(|it| it.is_empty())
        {
            return Err("has an empty segment");
        }
        let is_dots = |piece: &str| !piece.is_empty() && piece.chars().all(|it| ". ".contains(it));
        for segment in &segments {
            if segment.split('/').any(is_dots) {
                return Err("has a segment of dots");
            }
            if segment.contains(char::is_control) {
                return Err("has a control character");
            }
        }
        if query.contains(';') {
            return Err("has a ; in its query, which must be percent-encoded");
        }
        Ok(Self {
            segments,
            parameters: form_urlencoded::parse(query.as_bytes()).collect(),
        })
    }

    /// Whether this glob allows the path for this parent.
    pub fn allows(&self, path: &Path<'_>, parent: &ObjectKey) -> bool {
        self.allows_segments(&path.segments, parent) && self.allows_query(path, parent)
    }

    fn allows_segments(&self, segments: &[Cow<'_, str>], parent: &ObjectKey) -> bool {
        let is_open_ended = self.segments.last().is_some_and(|it| it == "**");
        let fits = match is_open_ended {
            true => segments.len() >= self.segments.len(),
            false => segments.len() == self.segments.len(),
        };
        let globs = self.segments.iter().map(|it| &**it);
        let globs = globs.chain(std::iter::repeat("*"));
        fits && (globs.zip(segments)).all(|(glob, it)| allows_segment(glob, it, parent))
    }

    /// A parameter whose glob is `*` may be left out. Any other may be what limits the request, so it must be there.
    fn allows_query(&self, path: &Path<'_>, parent: &ObjectKey) -> bool {
        let values_of = |name: &str| {
            let named = path.parameters.iter().filter(move |it| it.0 == name);
            Vec::from_iter(named.map(|it| &it.1))
        };
        let is_met = |(name, glob): &(Cow<'_, str>, Cow<'_, str>)| match values_of(name)[..] {
            [] => glob == "*",
            [value] => fill(glob, parent).is_some_and(|it| WildMatch::new(&it).matches(value)),
            _ => false,
        };
        let is_listed = |name: &str| self.parameters.iter().any(|it| it.0 == name);
        self.parameters.iter().all(is_met) && path.parameters.iter().all(|it| is_listed(&it.0))
    }
}

/// An encoded slash, as in RabbitMQ's `%2F`, matches only where the glob has one too.
fn allows_segment(glob: &str, segment: &str, parent: &ObjectKey) -> bool {
    let allows_piece = |(glob, piece): (&str, &str)| {
        let is_plain = !piece.is_empty() && !piece.contains(AMBIGUOUS);
        fill(glob, parent).is_some_and(|glob| match glob.contains('*') {
            true => is_plain && WildMatch::new(&glob).matches(piece),
            false => glob == piece,
        })
    };
    glob.split('/').count() == segment.split('/').count()
        && glob.split('/').zip(segment.split('/')).all(allows_piece)
}

/// Puts the parent's namespace and name into a glob. Returns `None` if the parent lacks one that the glob needs, or if
/// that would act as a wildcard.
fn fill(glob: &str, parent: &ObjectKey) -> Option<String> {
    let values = [
        ("{namespace}", parent.default_namespace()),
        ("{name}", &parent.name),
    ];
    let mut filled = glob.to_owned();
    for (placeholder, value) in values.into_iter().filter(|it| glob.contains(it.0)) {
        if value.is_empty() || value.contains(['*', '?']) {
            return None;
        }
        filled = filled.replace(placeholder, value);
    }
    Some(filled)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::GroupKind;

    fn allows(glob: &str, path: &str) -> bool {
        let parent = ObjectKey::new(GroupKind::new("x.example/v1", "Queue"), "shop", "orders");
        let glob = Path::parse_glob(glob).unwrap();
        Path::parse(path).is_ok_and(|path| glob.allows(&path, &parent))
    }

    #[test]
    fn a_glob_allows_what_it_names() {
        for (glob, path) in [
            ("/queues/{namespace}/*", "/queues/shop/a%20b"),
            ("/queues/%2F/{namespace}.*", "/queues/%2f/shop.orders"),
            ("/projects/{namespace}%2F*", "/projects/shop%2Fweb"),
            ("/kv/{namespace}/**", "/kv/shop/a/b/c"),
            ("/zones/{name}/", "/zones/orders/"),
            ("/r?owner={namespace}&page=*", "/r?owner=shop"),
            ("/r?owner={namespace}&page=*", "/r?page=2&owner=shop"),
        ] {
            assert!(allows(glob, path), "{glob} {path}");
        }
    }

    #[test]
    fn no_spelling_leaves_a_glob() {
        for path in [
            "/queues/shop",
            "/queues/shop/",
            "/queues/other/a",
            "/queues/shop/../other",
            "/queues/shop/%2e%2E/other",
            "/queues/shop/..%2Fother",
            "/queues/shop/a%2Fb",
            "/queues/shop/%252e%252e",
            "/queues/shop/..;",
            "/queues/shop/..%20",
            "/queues/shop/a\\b",
            "/queues/shop/a%5Cb",
            "/queues/shop/a%00",
            "/queues/shop/a%0D%0Ab",
            "/queues/shop/%C0%AE",
            "/queues/shop/a#b",
            "/queues/shop/a%3Fb",
            "/queues/shop/a?sudo=admin",
            "/queues/shop/.\t./other",
            "/queues/shop//a",
            "//elsewhere/queues/shop/a",
            "@elsewhere/queues/shop/a",
            "https://elsewhere/queues/shop/a",
        ] {
            assert!(!allows("/queues/{namespace}/**", path), "{path}");
        }
        for path in [
            "/r",
            "/r?owner=b",
            "/r?owner=shop&owner=b",
            "/r?owner=shop&page=1;owner=b",
        ] {
            assert!(!allows("/r?owner={namespace}&page=*", path), "{path}");
        }
    }

    proptest! {
        /// The crate `url` is the parser of the client that sends the path.
        #[test]
        fn an_allowed_path_stays_inside_however_often_it_is_decoded(
            pieces in prop::collection::vec(
                prop::sample::select(vec!["/", ".", "..", "%2e", "%2F", "%25", "2e", "2F", "\\", ";", "a", "?", "#", " "]),
                1..8,
            ),
        ) {
            let mut path = format!("/queues/shop/{}", pieces.concat());
            if allows("/queues/{namespace}/**", &path) {
                for _ in 0..3 {
                    let url = url::Url::parse(&format!("https://broker.example/api{path}")).unwrap();
                    let rest = url.path().strip_prefix("/api/queues/shop/");
                    prop_assert!(rest.is_some_and(|it| !it.is_empty()), "{path} gives {url}");
                    path = percent_decode_str(&path).decode_utf8_lossy().into_owned();
                }
            }
        }
    }
}
