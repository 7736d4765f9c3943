//! A thread for plugin calls that must give way to reconciles and to admission.

use std::sync::mpsc;

use oarlock_core::model::Object;

type Work = Box<dyn FnOnce() + Send>;

/// How far the thread gives way. The values are its niceness.
#[derive(Clone, Copy)]
pub enum ThreadPriority {
    /// For work that someone waits for. Beside a busy thread it gets a quarter of the core.
    Low = 5,
    /// For work that nobody waits for. On a busy machine it almost stops.
    Lowest = 19,
}

/// The thread ends when this is dropped.
pub struct Background(mpsc::Sender<Work>);

impl Background {
    pub fn start(priority: ThreadPriority) -> Self {
        let (send, jobs) = mpsc::channel::<Work>();
        let runtime = tokio::runtime::Handle::current();
        std::thread::spawn(move || {
            // On Linux this affects only the calling thread, and cannot be undone. That is why this is
            // a thread of its own, and not one of tokio's blocking pool.
            if cfg!(target_os = "linux") {
                rustix::process::nice(priority as i32).ok();
            }
            // A plugin's read may have to make a request.
            let _runtime = runtime.enter();
            for job in jobs {
                job();
            }
        });
        Self(send)
    }

    /// Runs `work` on each object, on this thread. Dropping the future skips the remaining objects.
    pub async fn filter_map<T: Send + 'static>(
        &self,
        objects: Vec<Object>,
        work: impl Fn(Object) -> Option<T> + Send + 'static,
    ) -> Vec<T> {
        let (send, results) = tokio::sync::oneshot::channel();
        let job = move || {
            let wanted = objects.into_iter().take_while(|_| !send.is_closed());
            let found = wanted.filter_map(work).collect();
            send.send(found).ok();
        };
        self.0.send(Box::new(job)).ok();
        results.await.expect("the background thread has panicked")
    }
}
