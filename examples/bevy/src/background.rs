//! Work that is too slow for a frame.

use bevy::prelude::*;
use bevy::tasks::futures::check_ready;
use bevy::tasks::{AsyncComputeTaskPool, Task};

use crate::room::notify;

type Ending = Box<dyn FnOnce(&mut World) + Send>;

#[derive(Component)]
struct Job(Task<Ending>);

pub fn plugin(app: &mut App) {
    app.add_systems(PreUpdate, finish_jobs);
}

/// Does `work` on another thread once it is spawned. Then `finish` gets its result, or the player its error.
pub fn job<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
    finish: impl FnOnce(T, &mut World) + Send + 'static,
) -> impl Bundle {
    Job(AsyncComputeTaskPool::get().spawn(async move {
        let outcome = work();
        Box::new(move |world: &mut World| match outcome {
            Ok(result) => finish(result, world),
            Err(error) => world.trigger(notify(error.to_string().lines().next().unwrap_or_default())),
        }) as Ending
    }))
}

fn finish_jobs(mut jobs: Query<(Entity, &mut Job)>, mut commands: Commands) {
    for (entity, mut job) in &mut jobs {
        if let Some(ending) = check_ready(&mut job.0) {
            commands.entity(entity).despawn();
            commands.queue(ending);
        }
    }
}
