//! Real outside systems on loopback, for the examples and the tutorial.

use std::io::{Read, Write};

use base64::prelude::*;

use super::*;

pub struct Server {
    /// The URL of its API.
    pub url: String,
    /// The user and the password of its administrator.
    pub login: (&'static str, &'static str),
    port: u16,
    prefix: &'static str,
    processes: Vec<Process>,
    _scratch: Scratch,
}

impl Server {
    pub fn rabbitmq() -> Self {
        let (scratch, [port, mapper, distribution]) =
            (Scratch::default(), [(); 3].map(|()| free_port()));
        let login = ("guest", "guest");
        let config = format!(
            "listeners.tcp = none\nmanagement.tcp.ip = 127.0.0.1\nmanagement.tcp.port = {port}\ndistribution.listener.interface = 127.0.0.1\n"
        );
        // Erlang would start its port mapper as a daemon, which nothing would end.
        let mut port_mapper = Command::new("epmd");
        port_mapper.args(["-address", "127.0.0.1", "-port", &mapper.to_string()]);
        let port_mapper = Process::start(&mut port_mapper, scratch.path("epmd.log").into());
        eventually("the port mapper listens", || {
            std::net::TcpStream::connect(("127.0.0.1", mapper)).is_ok()
        });

        let mut command = Command::new("rabbitmq-server");
        command.current_dir(scratch.root()).envs([
            ("HOME", scratch.path("")),
            ("ERL_EPMD_PORT", mapper.to_string()),
            ("ERL_EPMD_ADDRESS", "127.0.0.1".into()),
            ("RABBITMQ_NODENAME", "rabbit@localhost".into()),
            ("RABBITMQ_DIST_PORT", distribution.to_string()),
            (
                "RABBITMQ_CONFIG_FILE",
                scratch.write("rabbitmq.conf", config),
            ),
            (
                "RABBITMQ_ENABLED_PLUGINS_FILE",
                scratch.write("plugins", "[rabbitmq_management]."),
            ),
            ("RABBITMQ_MNESIA_BASE", scratch.path("data")),
            ("RABBITMQ_LOG_BASE", scratch.path("log")),
            (
                "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
                "+sbwt none +sbwtdcpu none +sbwtdio none".into(),
            ),
        ]);
        let broker = Process::start(&mut command, scratch.path("server.log").into());
        Self::once_up(
            vec![broker, port_mapper],
            scratch,
            port,
            "/api",
            login,
            "/vhosts/%2F",
        )
    }

    pub fn gitea() -> Self {
        let (scratch, port) = (Scratch::default(), free_port());
        let login = ("root", "the-administrators-password");
        let config = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nDISABLE_SSH = true\nOFFLINE_MODE = true\n\
             [database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1\n[cron.update_checker]\nENABLED = false\n"
        );
        let config = scratch.write("app.ini", config);
        let gitea = |arguments: &[&str]| {
            let mut command = Command::new("gitea");
            command
                .args(["--work-path", &scratch.path(""), "--config", &config])
                .args(arguments);
            command.env("HOME", scratch.root());
            command
        };
        run(&mut gitea(&["migrate"])).ok();
        let user = [
            "--username",
            login.0,
            "--password",
            login.1,
            "--email",
            "root@example.com",
        ];
        run(gitea(&[
            "admin",
            "user",
            "create",
            "--admin",
            "--must-change-password=false",
        ])
        .args(user))
        .ok();
        let process = Process::start(&mut gitea(&["web"]), scratch.path("server.log").into());
        Self::once_up(vec![process], scratch, port, "/api/v1", login, "/user")
    }

    fn once_up(
        processes: Vec<Process>,
        scratch: Scratch,
        port: u16,
        prefix: &'static str,
        login: (&'static str, &'static str),
        probe: &str,
    ) -> Self {
        let server = Self {
            url: format!("http://127.0.0.1:{port}{prefix}"),
            login,
            port,
            prefix,
            processes,
            _scratch: scratch,
        };
        until("the server is up", || {
            let process = &server.processes[0];
            assert!(process.is_running(), "{}", process.log());
            match server.try_call(login, "GET", probe, &Value::Null) {
                Ok((200, _)) => Ok(()),
                other => Err(format!("{other:?}")),
            }
        });
        server
    }

    /// Stores the administrator's login in the Secret `admin`, and returns the value for `--endpoint`.
    pub fn flag(&self, world: &World, endpoint: &str) -> String {
        world.set_login(
            "admin",
            json!({"username": self.login.0, "password": self.login.1}),
        );
        format!("{endpoint}={},basic=admin,poll=1s", self.url)
    }

    /// Returns the status and the body.
    pub fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        self.call_as(self.login, method, path, body)
    }

    pub fn call_as(
        &self,
        login: (&str, &str),
        method: &str,
        path: &str,
        body: Value,
    ) -> (u16, Value) {
        self.try_call(login, method, path, &body).unwrap()
    }

    fn try_call(
        &self,
        login: (&str, &str),
        method: &str,
        path: &str,
        body: &Value,
    ) -> std::io::Result<(u16, Value)> {
        let mut stream = std::net::TcpStream::connect(("127.0.0.1", self.port))?;
        let login = BASE64_STANDARD.encode(format!("{}:{}", login.0, login.1));
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let (prefix, length) = (self.prefix, body.len());
        let request = format!(
            "{method} {prefix}{path} HTTP/1.0\r\nhost: 127.0.0.1\r\nauthorization: Basic {login}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes())?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        let (head, body) = reply
            .split_once("\r\n\r\n")
            .ok_or(std::io::ErrorKind::UnexpectedEof)?;
        Ok((
            head[9..12].parse().unwrap(),
            serde_json::from_str(body).unwrap_or_default(),
        ))
    }
}
