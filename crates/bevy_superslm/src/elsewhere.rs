use std::ops::Deref;

use bevy::tasks::AsyncComputeTaskPool;

/// A value that is dropped in a task, since giving megabytes back to the system takes longer than a frame can spare.
#[derive(Debug)]
pub(crate) struct DroppedElsewhere<T: Send + 'static>(Option<T>);

impl<T: Send> DroppedElsewhere<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for DroppedElsewhere<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only dropping takes the value")
    }
}

impl<T: Send> Drop for DroppedElsewhere<T> {
    fn drop(&mut self) {
        if let Some((tasks, value)) = AsyncComputeTaskPool::try_get().zip(self.0.take()) {
            tasks.spawn(async { drop(value) }).detach();
        }
    }
}
