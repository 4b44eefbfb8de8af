//! The engine behind a model.

use std::fmt;

use tokenweir_engine::{Engine, Pool, WorkerStatus};

pub(crate) enum Backend {
    Embedded(Box<dyn Engine>),
    Pool(Pool),
}

impl Backend {
    pub(super) fn engine(&self) -> &dyn Engine {
        match self {
            Self::Embedded(engine) => engine.as_ref(),
            Self::Pool(pool) => pool,
        }
    }

    pub(super) fn images_problem(&self) -> Option<&'static str> {
        match self {
            Self::Embedded(_) => Some("the embedded engine cannot see; name another with --engine"),
            Self::Pool(pool) => pool.images_problem(),
        }
    }

    pub(crate) fn pool(&self) -> Option<&Pool> {
        match self {
            Self::Embedded(_) => None,
            Self::Pool(pool) => Some(pool),
        }
    }

    pub(super) fn has_choice(&self) -> bool {
        self.pool().is_some_and(Pool::has_choice)
    }

    pub(super) fn workers(&self) -> Vec<WorkerStatus> {
        match self {
            Self::Embedded(_) => Vec::new(),
            Self::Pool(pool) => pool.workers(),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Pool(pool) = self else {
            return f.write_str("embedded, on the CPU");
        };
        let describe =
            |worker: &WorkerStatus| format!("{} ({})", worker.address, worker.state.name());
        let workers: Vec<_> = pool.workers().iter().map(describe).collect();
        if workers.is_empty() {
            f.write_str("no workers yet")
        } else {
            f.write_str(&workers.join(", "))
        }
    }
}
