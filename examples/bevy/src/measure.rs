//! `--measure`: keeps the guests talking, and prints the times of frames with and without the model's work.

use std::time::Duration;

use bevy::prelude::*;
use bevy_superslm::{TalkSystems, Talker};

use crate::graph::{Frame, Frames, record};
use crate::guests::Manners;
use crate::opening::Open;
use crate::people::TOPICS;

const WARM_UP: usize = 200;
const FRAMES_EACH: usize = 2000;
/// The two kinds take turns of this many frames, so that whatever else the machine does falls on both alike.
const TURN: usize = 10;

#[derive(Resource, Default)]
struct Measurement {
    count: usize,
    /// Without the model, and with it.
    frames: [Vec<Frame>; 2],
}

impl Measurement {
    fn is_talking(&self) -> bool {
        (self.count / TURN).is_multiple_of(2)
    }
}

pub fn plugin(app: &mut App) {
    app.init_resource::<Measurement>()
        .configure_sets(Update, TalkSystems.run_if(|measurement: Res<Measurement>| measurement.is_talking()))
        .add_systems(Last, (keep_talking, note.after(record)).run_if(resource_exists::<Open>));
}

fn keep_talking(mut guests: Query<&mut Talker>, manners: Res<Manners>, mut topic: Local<usize>) {
    for mut talker in &mut guests {
        if talker.queued() == 0 && talker.sequence().is_some_and(|sequence| !sequence.status().is_working()) {
            *topic += 1;
            talker.ask(manners.line(TOPICS[*topic % TOPICS.len()]));
        }
    }
}

fn note(mut measurement: ResMut<Measurement>, frames: Res<Frames>, mut exit: MessageWriter<AppExit>) {
    // A turn's first frame has the whole time of the other kind's last.
    if measurement.count >= WARM_UP && !measurement.count.is_multiple_of(TURN) {
        let kind = usize::from(measurement.is_talking());
        let talk = if measurement.is_talking() { frames.latest[0].talk } else { Duration::ZERO };
        measurement.frames[kind].push(Frame { talk, ..frames.latest[0] });
    }
    measurement.count += 1;
    if measurement.frames.iter().all(|frames| frames.len() >= FRAMES_EACH) {
        println!("Milliseconds    median: without   with  added    99th percentile: without   with  added");
        report("talk", &measurement, |frame| frame.talk);
        report("update", &measurement, |frame| frame.update);
        report("whole frame", &measurement, |frame| frame.whole);
        exit.write(AppExit::Success);
    }
}

fn report(name: &str, measurement: &Measurement, time: fn(&Frame) -> Duration) {
    let columns = |percent: usize| {
        let [without, with] = measurement.frames.each_ref().map(|frames| {
            let mut times: Vec<_> = frames.iter().map(time).collect();
            times.sort();
            times[(times.len() - 1) * percent / 100].as_secs_f64() * 1e3
        });
        format!("{without:7.2}{with:7.2}{:7.2}", with - without)
    };
    println!("{name:<24}{}{:21}{}", columns(50), "", columns(99));
}
