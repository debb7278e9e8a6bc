use std::path::Path;
use std::sync::Arc;

use rayon::{ThreadPool, ThreadPoolBuilder};
use superslm_cpu::{Cpu, MAX_THREADS, Threads};
use superslm_format::{Bytes, ModelFile};

use crate::error::in_range;
use crate::sequence::Device;
use crate::{Error, Kernel, Model};

/// Chooses how a [`Model`] runs. No setting here changes what it says.
///
/// By default all work is done on the thread that calls `step`. Of the four ways to add threads, the last one called
/// counts. Each uses 64 threads at most, and none leaves anything running between steps.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ModelBuilder {
    workers: Workers,
    kernel: Option<Kernel>,
}

#[derive(Debug, Clone)]
enum Workers {
    /// A pool is yet to be made for all but the caller.
    Own(usize),
    Given(Threads),
}

impl Default for Workers {
    fn default() -> Self {
        Self::Own(1)
    }
}

impl ModelBuilder {
    /// Works on `count` threads: the caller's, and the rest in a pool that belongs to the model.
    pub fn threads(mut self, count: usize) -> Self {
        self.workers = Workers::Own(count);
        self
    }

    /// Works on `count` threads: the caller's, and the rest borrowed from the game's rayon pool during each step.
    ///
    /// A step never waits for a busy pool; the caller does the work that nobody comes for.
    pub fn thread_pool(mut self, count: usize, pool: Arc<ThreadPool>) -> Self {
        self.workers = Workers::Given(Threads::Rayon(count, Some(pool)));
        self
    }

    /// As [`thread_pool`](Self::thread_pool), with rayon's global pool.
    pub fn global_thread_pool(mut self, count: usize) -> Self {
        self.workers = Workers::Given(Threads::Rayon(count, None));
        self
    }

    /// Works through the game's own job system.
    ///
    /// `run(tasks, task)` must call `task` once with each index below `tasks`, on any threads and in any order, and
    /// return when all those calls have. `tasks` is never above `max_tasks`. If it skips or repeats a task, the step
    /// fails with [`Error::ParallelFor`] and can be called again.
    ///
    /// It is called about five times a layer, so it should cost no more than a few microseconds.
    ///
    /// ```
    /// let builder = superslm::Model::builder().parallel_for(4, |tasks, task| {
    ///     // A real game would use its scoped tasks here, not new threads.
    ///     std::thread::scope(|scope| {
    ///         for index in 0..tasks {
    ///             scope.spawn(move || task(index));
    ///         }
    ///     });
    /// });
    /// builder.load(superslm::plumbing::synthetic())?.sequence().build()?;
    /// # Ok::<(), superslm::Error>(())
    /// ```
    pub fn parallel_for(
        mut self,
        max_tasks: usize,
        run: impl Fn(usize, &(dyn Fn(usize) + Sync)) + Send + Sync + 'static,
    ) -> Self {
        self.workers = Workers::Given(Threads::Custom(max_tasks, Arc::new(run)));
        self
    }

    /// Uses this tier of kernels instead of the fastest that the CPU has.
    pub fn kernel(mut self, kernel: Kernel) -> Self {
        self.kernel = Some(kernel);
        self
    }

    /// Maps a `.sslm` file and checks all of it, its hash included.
    ///
    /// The file must not be changed or truncated while the model is alive; replacing it by a rename is safe. Where
    /// that cannot be promised, read it into memory and [`load`](Self::load) it.
    pub fn open(self, path: impl AsRef<Path>) -> Result<Model, Error> {
        let path = path.as_ref();
        self.build(Bytes::map(path).map_err(|cause| Error::Open { path: path.to_owned(), cause })?)
    }

    /// Takes the bytes of a `.sslm` file and checks all of them.
    ///
    /// They are used in place, unless they do not start on a 4-byte boundary; then they are copied.
    pub fn load(self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Model, Error> {
        let length = bytes.as_ref().len();
        self.build(Bytes::new(bytes).map_err(|_| Error::OutOfMemory { bytes: length })?)
    }

    fn build(self, bytes: Bytes) -> Result<Model, Error> {
        let file = Arc::new(ModelFile::new(bytes)?);
        let kernel = self.kernel.unwrap_or_else(Kernel::fastest);
        let backend = Cpu::new(file, kernel, self.workers.start()?).ok_or(Error::KernelUnavailable(kernel))?;
        Ok(Model { device: Arc::new(Device::new(backend)) })
    }
}

impl Workers {
    fn start(self) -> Result<Threads, Error> {
        let check = |count| in_range("the number of threads", count, 1, MAX_THREADS);
        match self {
            Self::Given(threads) => check(threads.count()).map(|_| threads),
            Self::Own(1) => Ok(Threads::Caller),
            Self::Own(count) => {
                let pool = ThreadPoolBuilder::new().num_threads(check(count)? - 1);
                let pool = pool.thread_name(|index| format!("superslm-{index}")).build();
                Ok(Threads::Rayon(count, Some(Arc::new(pool.map_err(|error| Error::Threads(error.to_string()))?))))
            }
        }
    }
}
