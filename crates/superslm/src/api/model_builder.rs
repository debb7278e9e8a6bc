use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use superslm_core::{Patience, without_waiting};
use superslm_cpu::{Cpu, Helpers, Kernel, Threads};
use superslm_format::{Bytes, Kind, ModelFile};

use super::backend::Backend;
use super::model::Model;
use super::workers::Workers;
use crate::error::Error;
use crate::scheduler::{DraftModel, Executor};
use crate::weights::{Weights, read_file, take_bytes};

type NewCpu = fn(Arc<ModelFile>, Kernel, Threads) -> Option<Cpu>;
type NewDraft = fn(Arc<ModelFile>, &Weights) -> Result<Option<Box<dyn Any + Send + Sync>>, Error>;

/// Chooses how a [`Model`] or an [`Embedder`](crate::Embedder) runs. No setting here changes what it says.
///
/// ```
/// # let bytes = superslm_core::synthetic::synthetic();
/// let model = superslm::Model::builder().threads(2).load(bytes)?;
/// println!("running on {}", model.kernel());
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// By default all work is done on the thread that calls `step`. Of the four ways to add threads, the last one called
/// counts. Each uses 64 threads at most. Only [`background`](Self::background) works between steps.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ModelBuilder {
    workers: Workers,
    kernel: Option<Kernel>,
    backend: Backend,
    never_speculates: bool,
    draft: Option<(Arc<ModelFile>, NewDraft)>,
    #[cfg(feature = "gpu")]
    gpu: superslm_gpu::Options,
}

impl Model {
    /// Chooses the backend and the threads before loading.
    pub fn builder() -> ModelBuilder {
        ModelBuilder::default()
    }

    /// [`ModelBuilder::open`], to run on the caller's thread.
    ///
    /// # Errors
    ///
    /// As [`ModelBuilder::open`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder().open(path)
    }

    /// [`ModelBuilder::load`], to run on the caller's thread.
    ///
    /// # Errors
    ///
    /// As [`ModelBuilder::load`].
    pub fn load(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self, Error> {
        Self::builder().load(bytes)
    }
}

impl ModelBuilder {
    /// Where the model runs: on the CPU by default.
    ///
    /// Opening a GPU uploads the weights, and then replays a short golden run to check that the driver gives the right
    /// bits. The model gets a device of its own, apart from the game's.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// Works on `count` threads: the caller's, and the rest in a pool that belongs to the model.
    ///
    /// As many share the reading and hashing when the file is opened.
    pub fn threads(mut self, count: usize) -> Self {
        self.workers = Workers::own(count);
        self
    }

    /// Works on `count` threads of the model's own, at low priority, instead of in `step`. Replies then come at the
    /// model's full speed, and cost a frame only microseconds.
    ///
    /// ```
    /// use superslm::{Budget, Model, Request};
    ///
    /// let model = Model::builder().background(1).load(superslm_core::synthetic::synthetic())?;
    /// let mut mara = model.sequence().build()?;
    /// mara.ask(Request::new("Can you mend this sword?").max_tokens(8))?;
    /// while mara.step(&mut Budget::unlimited())?.is_working() {
    ///     print!("{}", mara.take_text());
    /// }
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// The calls and the replies are the same as without it. A step hands over what the game has asked since the last
    /// step, and takes what has come of that. It never waits, uses none of its budget, and returns
    /// [`Step::InFlight`](crate::Step::InFlight) until the work is done. A sequence changes only in the game's own
    /// calls.
    ///
    /// The threads sleep when there is nothing to do, and [`Model::set_background_share`] pauses or slows them. They
    /// end when the model and all that was made from it are dropped. With a GPU, one of them drives the device.
    ///
    /// In which frame a word comes depends on the machine, so this does not suit lockstep. A browser has no such
    /// threads.
    pub fn background(mut self, count: usize) -> Self {
        self.workers = Workers::in_the_background(count);
        self
    }

    /// Works on `count` threads: the caller's, and the rest borrowed from the game's thread pool during each step.
    ///
    /// `spawn` hands a task to that pool and returns. A step never waits for one to start: the caller does the work
    /// that nobody comes for. In a step of over a millisecond, borrowed threads break off for the game's own jobs.
    ///
    /// `spawn` may be called, and dropped, on a thread of that pool. So if dropping the pool joins its threads, keep a
    /// handle to it outside `spawn`.
    ///
    /// ```
    /// let builder = superslm::Model::builder().thread_pool(4, rayon::spawn);
    /// ```
    ///
    /// In Bevy, `spawn` is `|task| ComputeTaskPool::get().spawn(async { task() }).detach()`.
    pub fn thread_pool(
        mut self,
        count: usize,
        spawn: impl Fn(Box<dyn FnOnce() + Send>) + Send + Sync + 'static,
    ) -> Self {
        self.workers = Workers::Given(Threads::Pool(count, Arc::new(Helpers::borrowed(spawn))));
        self
    }

    /// Works through a job system that forks and joins. Where a task can be left to run alone, prefer
    /// [`thread_pool`](Self::thread_pool).
    ///
    /// `run(tasks, task)` must call `task` once with each index below `tasks`, on any threads and in any order, and
    /// return when all those calls have. `tasks` is never above `max_tasks`. If it skips or repeats a task, the step
    /// fails with [`Error::ParallelFor`] and can be called again.
    ///
    /// It is called about five times a layer, so it should cost no more than a few microseconds. A step that may
    /// prefill a prefix, or turns that are to outlast forgetting, calls it only once, and its tasks then last for the
    /// whole step.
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
    /// builder.load(superslm_core::synthetic::synthetic())?.sequence().build()?;
    /// # Ok::<(), superslm::Error>(())
    /// ```
    pub fn parallel_for(
        mut self,
        max_tasks: usize,
        run: impl Fn(usize, &(dyn Fn(usize) + Sync)) + Send + Sync + 'static,
    ) -> Self {
        self.workers = Workers::Given(Threads::custom(max_tasks, Arc::new(run)));
        self
    }

    /// Uses this tier of kernels instead of the fastest that the CPU has.
    pub fn kernel(mut self, kernel: Kernel) -> Self {
        self.kernel = Some(kernel);
        self
    }

    /// Whether replies on the CPU draft their next tokens from earlier text, and check the draft in one batch.
    ///
    /// That is on by default, and speeds up a reply that quotes its prompt. Turning it off stops a
    /// [draft model](Self::draft_model) too, and makes each chosen token cost
    /// [`units_per_token`](Model::units_per_token). Lockstep peers must agree on it.
    pub fn speculate(mut self, speculate: bool) -> Self {
        self.never_speculates = !speculate;
        self
    }

    /// Has a much smaller model with the same tokenizer draft each reply's next tokens, which this one then checks in
    /// one batch. The replies are exactly the same, and come faster.
    ///
    /// ```no_run
    /// use superslm::Model;
    ///
    /// let small = Model::open("135M-int4.sslm")?;
    /// let model = Model::builder().threads(2).draft_model(&small).open("1.7B.sslm")?;
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// Only the weights of `draft` are used, so its own settings do not matter, and it can be dropped. It runs on this
    /// builder's threads, inside the same budgets. A sequence drafts more while its drafts are right, and all but stops
    /// if they are not.
    ///
    /// It pays if its file is a tenth of the model's or less, and hardly at all above a quarter. From about three
    /// quarters it is not used, nor is it on a GPU. Each sequence that has replied keeps a KV cache of up to 512 tokens
    /// for it, which no pool counts. Lockstep peers must use the same draft model.
    ///
    /// Opening fails with [`Error::OtherTokenizer`] unless both models have the same tokens.
    pub fn draft_model(mut self, draft: &Model) -> Self {
        self.draft = Some((Arc::clone(draft.weights().cpu.shared_file()), DraftModel::boxed));
        self
    }

    /// Reads a `.sslm` file into memory and checks all of it, its hash included.
    ///
    /// The model then has no more need of the file, so a patcher may overwrite or delete it while the game runs.
    ///
    /// # Errors
    ///
    /// [`Error::Open`] if the file cannot be read, [`Error::OutOfMemory`], and those of [`load`](Self::load).
    pub fn open(self, path: impl AsRef<Path>) -> Result<Model, Error> {
        let bytes = self.read(path.as_ref(), Kind::Model)?;
        self.build_now(bytes)
    }

    /// As [`open`](Self::open), but maps the file instead of reading it.
    ///
    /// Processes that map one file share its memory, and the system can drop pages that are not in use, as those of a
    /// model on a GPU mostly are.
    ///
    /// ```no_run
    /// // SAFETY: the server's models are on a read-only volume.
    /// let model = unsafe { superslm::Model::builder().open_mapped("/models/npc.sslm") }?;
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// Nothing may write to the file or truncate it while the model, or anything made from it, is alive. The model
    /// would compute with bytes that nobody checked, or have the process killed by `SIGBUS`. Deleting the file, or
    /// replacing it by a rename, is safe, though Windows may refuse to.
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open).
    #[expect(unsafe_code, reason = "only the caller can know that a file will not change")]
    pub unsafe fn open_mapped(self, path: impl AsRef<Path>) -> Result<Model, Error> {
        let path = path.as_ref();
        // SAFETY: the caller makes the same promise.
        let mapped = unsafe { Bytes::map(path) };
        self.build_now(mapped.map_err(|cause| Error::Open { path: path.to_owned(), cause })?)
    }

    /// Takes the bytes of a `.sslm` file and checks all of them.
    ///
    /// They are used in place, unless they do not start on a 4-byte boundary; then they are copied.
    ///
    /// # Errors
    ///
    /// [`Error::Format`] unless it is a whole model. [`Error::KernelUnavailable`], [`Error::OutOfRange`] or
    /// [`Error::Threads`] if the tier or the threads cannot be had. [`Error::NoGpu`], [`Error::GpuUnusable`],
    /// [`Error::OutOfVideoMemory`] or [`Error::Mismatch`] if the backend insists on a GPU that does not work.
    pub fn load(self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Model, Error> {
        self.build_now(take_bytes(bytes)?)
    }

    /// As [`open`](Self::open), but it gives way to other tasks while a GPU works.
    ///
    /// Reading and hashing the file, and compiling shaders, still block, so run it on a task pool and not in a frame.
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open).
    pub async fn open_async(self, path: impl AsRef<Path>) -> Result<Model, Error> {
        let bytes = self.read(path.as_ref(), Kind::Model)?;
        self.build(bytes, Patience::Yield).await
    }

    /// As [`load`](Self::load), but it gives way to other tasks while a GPU works. A browser needs this form.
    ///
    /// # Errors
    ///
    /// As [`load`](Self::load).
    pub async fn load_async(self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Model, Error> {
        self.build(take_bytes(bytes)?, Patience::Yield).await
    }

    pub(super) fn read(&self, path: &Path, kind: Kind) -> Result<Bytes, Error> {
        read_file(path, kind, self.workers.for_opening())
    }

    fn build_now(self, bytes: Bytes) -> Result<Model, Error> {
        without_waiting(self.build(bytes, Patience::Block)).ok_or(Error::WouldBlock)?
    }

    pub(crate) async fn build(self, bytes: Bytes, patience: Patience) -> Result<Model, Error> {
        self.build_as(bytes, (Kind::Model, Cpu::new), patience).await
    }

    #[cfg_attr(not(feature = "gpu"), expect(unused_variables, reason = "the CPU never keeps anyone waiting"))]
    pub(super) async fn build_as(
        self,
        bytes: Bytes,
        (kind, new_cpu): (Kind, NewCpu),
        patience: Patience,
    ) -> Result<Model, Error> {
        let file = Arc::new(ModelFile::on_threads(bytes, kind, self.workers.for_opening())?);
        let kernel = self.kernel.unwrap_or_else(Kernel::fastest);
        let cpu = new_cpu(file, kernel, self.workers.start()?).ok_or(Error::KernelUnavailable(kernel))?;
        let weights = Weights::on_cpu(cpu);
        let draft =
            self.draft.filter(|_| kind == Kind::Model).map(|(file, new)| new(file, &weights)).transpose()?.flatten();
        let executor =
            if self.never_speculates { Executor::new(weights) } else { Executor::speculating(weights, draft) };
        let model = Model::on_cpu(executor);
        #[cfg(feature = "gpu")]
        let model = super::gpu::place(model, self.backend, self.gpu, patience).await?;
        Ok(Model { background: self.workers.start_worker()?, ..model })
    }
}

#[cfg(feature = "gpu")]
impl ModelBuilder {
    /// On a GPU, runs the output head on the CPU's threads instead of the device.
    ///
    /// That saves the video memory of the model's largest matrix, and costs the CPU a read of it for each token.
    pub fn head_on_host(mut self, on_host: bool) -> Self {
        self.gpu.head_on_host = on_host;
        self
    }

    /// On a GPU, the most bytes of KV cache that one pool, or one sequence without a pool, may reserve. The default is
    /// 2 GiB.
    ///
    /// Raise it with care: some drivers drop the device when they are asked for more.
    pub fn gpu_pool_limit(mut self, bytes: u64) -> Self {
        self.gpu.pool_limit = bytes;
        self
    }

    /// Replaces every GPU option, those for tests too.
    #[doc(hidden)]
    pub fn gpu_options(mut self, options: superslm_gpu::Options) -> Self {
        self.gpu = options;
        self
    }
}
