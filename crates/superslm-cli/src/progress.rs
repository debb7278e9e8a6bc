//! What the command tells the user on stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use superslm_convert::{Progress, Stage};

/// Prints a line to stderr. Unlike `eprintln!`, it does not panic if nobody is listening.
pub(crate) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A bar for each stage on a terminal, and a line for each elsewhere.
#[derive(Default)]
pub(crate) struct Bars(Mutex<Option<(Stage, ProgressBar)>>);

impl Bars {
    pub(crate) fn show(&self, progress: Progress) {
        let mut shown = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        shown.take_if(|(stage, _)| *stage != progress.stage);
        let (_, bar) = shown.get_or_insert_with(|| (progress.stage, new_bar(progress.stage)));
        if bar.length() != Some(progress.total) {
            bar.set_length(progress.total);
        }
        bar.set_position(progress.done);
    }
}

fn new_bar(stage: Stage) -> ProgressBar {
    let (label, count) = match stage {
        Stage::Download => ("downloading", "{bytes} of {total_bytes}"),
        Stage::Quantise => ("converting", "{percent}%"),
        _ => ("probing", "{percent}%"),
    };
    let template = format!("{label:>11} {{wide_bar}} {count}, {{eta}} left");
    let style = ProgressStyle::with_template(&template).expect("the template is well formed");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    if bar.is_hidden() {
        note(format_args!("{label}..."));
    }
    bar
}
