//! A small HTTP API on loopback that keeps JSON documents, and whose every request a test can disturb.
//!
//! | request | effect |
//! |---|---|
//! | `GET /whoami` | succeeds if the login is valid |
//! | `POST /lists/A/B` | adds an item, which gets an `id`; only this reply has its `token` |
//! | `GET /lists/A/B` | lists the items |
//! | `GET`, `PUT`, `DELETE` of any other path | the document there, to which the server adds `serial` |

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    io::{BufRead, BufReader, Read, Result, Write},
    net::TcpListener,
    sync::Arc,
};

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

/// One request as it has arrived.
#[derive(Clone, Debug)]
pub struct Received {
    pub method: String,
    pub path: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

/// What becomes of one request.
pub enum Treatment {
    Serve,
    /// It is not carried out, and gets this status, these lines of headers and this body.
    Answer(u16, String, String),
    /// It is not carried out, and its connection is closed.
    Drop,
    /// It is carried out. Then this is called, and the connection is closed with no reply.
    LoseReply(Box<dyn FnOnce()>),
}

type Hook = Arc<dyn Fn(&Received) -> Treatment + Send + Sync>;

#[derive(Default)]
struct State {
    documents: BTreeMap<String, Value>,
    /// How many documents have ever been made.
    serial: u64,
    login: Option<(String, String)>,
    /// Each request that was carried out, as its method and its path, with the status of its reply.
    served: Vec<(String, u16)>,
    hook: Option<Hook>,
}

/// The server. It answers for as long as this program runs.
#[derive(Clone)]
pub struct OutsideApi {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl OutsideApi {
    pub fn start(tls: Option<ServerConfig>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let api = Self {
            url: format!("{scheme}://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        let (server, tls) = (api.clone(), tls.map(Arc::new));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (server, tls) = (server.clone(), tls.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => server.converse(StreamOwned::new(
                        ServerConnection::new(tls).unwrap(),
                        stream,
                    )),
                    None => server.converse(stream),
                });
            }
        });
        api
    }

    /// From now on a request must have this header.
    pub fn require(&self, header: &str, value: &str) {
        self.state.lock().login = Some((header.into(), value.into()));
    }

    /// From now on `hook` is asked about each request. It may block.
    pub fn treat(&self, hook: impl Fn(&Received) -> Treatment + Send + Sync + 'static) {
        self.state.lock().hook = Some(Arc::new(hook));
    }

    pub fn mend(&self) {
        self.state.lock().hook = None;
    }

    pub fn documents(&self) -> BTreeMap<String, Value> {
        self.state.lock().documents.clone()
    }

    pub fn paths(&self) -> Vec<String> {
        self.documents().into_keys().collect()
    }

    /// Changes or removes a document, as someone else would.
    pub fn set(&self, path: &str, document: Option<Value>) {
        let documents = &mut self.state.lock().documents;
        match document {
            Some(document) => documents.insert(path.into(), document),
            None => documents.remove(path),
        };
    }

    /// The requests that were carried out since the last call of this or of [`Self::take_writes`], with their statuses.
    pub fn take_requests(&self) -> Vec<(String, u16)> {
        std::mem::take(&mut self.state.lock().served)
    }

    /// Like [`Self::take_requests`], without the reads and the statuses.
    pub fn take_writes(&self) -> Vec<String> {
        let requests = self.take_requests().into_iter().map(|it| it.0);
        requests.filter(|it| !it.starts_with("GET")).collect()
    }

    fn converse(&self, stream: impl Read + Write) -> Result<()> {
        let mut stream = BufReader::new(stream);
        while let Some(request) = read_request(&mut stream)? {
            let hook = self.state.lock().hook.clone();
            let (status, headers, body) = match hook.map_or(Treatment::Serve, |it| it(&request)) {
                Treatment::Serve => self.serve(&request),
                Treatment::Answer(status, headers, body) => (status, headers, body),
                Treatment::Drop => break,
                Treatment::LoseReply(then) => {
                    self.serve(&request);
                    then();
                    break;
                }
            };
            let reply = format!(
                "HTTP/1.1 {status} -\r\n{headers}content-length: {}\r\n\r\n{body}",
                body.len()
            );
            stream.get_mut().write_all(reply.as_bytes())?;
            stream.get_mut().flush()?;
        }
        Ok(())
    }

    fn serve(&self, request: &Received) -> (u16, String, String) {
        let mut state = self.state.lock();
        let (mut status, body) = state.carry_out(request);
        let mut body = body.as_ref().map(Value::to_string).unwrap_or_default();
        let mut hasher = DefaultHasher::new();
        body.hash(&mut hasher);
        let tag = format!("\"{:x}\"", hasher.finish());
        if status == 200 && request.headers.get("if-none-match") == Some(&tag) {
            (status, body) = (304, String::new());
        }
        state
            .served
            .push((format!("{} {}", request.method, request.path), status));
        (
            status,
            format!("content-type: application/json\r\netag: {tag}\r\n"),
            body,
        )
    }
}

impl State {
    fn carry_out(&mut self, request: &Received) -> (u16, Option<Value>) {
        if (self.login.as_ref())
            .is_some_and(|(name, value)| request.headers.get(name) != Some(value))
        {
            return (401, Some(json!({"error": "who is this?"})));
        }
        let path = &request.path;
        let is_list = path.starts_with("/lists/") && path.matches('/').count() == 3;
        let mut body: Value = serde_json::from_str(&request.body).unwrap_or_default();
        match &*request.method {
            "GET" if path == "/whoami" => (200, Some(json!({}))),
            "GET" if is_list => {
                let prefix = format!("{path}/");
                let items = self.documents.iter().filter(|it| it.0.starts_with(&prefix));
                (200, Some(items.map(|it| it.1.clone()).collect()))
            }
            "POST" if is_list => {
                self.serial += 1;
                body["id"] = self.serial.into();
                self.documents
                    .insert(format!("{path}/{}", self.serial), body.clone());
                body["token"] = format!("once-only-token-{}", self.serial).into();
                (201, Some(body))
            }
            "GET" => self
                .documents
                .get(path)
                .map_or((404, None), |it| (200, Some(it.clone()))),
            "PUT" if body.is_object() => {
                let old = self.documents.get(path).cloned().unwrap_or_else(|| {
                    self.serial += 1;
                    json!({"serial": self.serial})
                });
                for added in ["serial", "id"].into_iter().filter(|it| !old[it].is_null()) {
                    body[added] = old[added].clone();
                }
                self.documents.insert(path.clone(), body);
                (204, None)
            }
            "DELETE" => (self.documents.remove(path).map_or(404, |_| 204), None),
            _ => (400, Some(json!({"error": "that is no document"}))),
        }
    }
}

/// Returns `None` at the end of the connection.
fn read_request(stream: &mut impl BufRead) -> Result<Option<Received>> {
    let lines = stream.by_ref().lines();
    let head: Vec<_> = lines
        .take_while(|it| !it.as_ref().is_ok_and(String::is_empty))
        .collect::<Result<_>>()?;
    let Some((first, headers)) = head.split_first() else {
        return Ok(None);
    };
    let headers = headers.iter().filter_map(|it| it.split_once(": "));
    let headers: BTreeMap<_, _> = headers
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        .collect();
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .map_or(0, |it| it.parse().unwrap())
    ];
    stream.read_exact(&mut body)?;
    let mut words = first.split(' ').map(String::from);
    Ok(Some(Received {
        method: words.next().unwrap_or_default(),
        path: words.next().unwrap_or_default(),
        headers,
        body: String::from_utf8_lossy(&body).into(),
    }))
}
