//! The `superslm` command. Results go to stdout; progress and errors go to stderr.

#![forbid(unsafe_code)]

mod adapter;
mod base;
mod cache;
mod commands;
mod decoding;
mod engine;
mod frames;
mod lines;
mod output;
mod passages;
mod progress;
mod prompt;
mod reply;
mod source;
mod terminal;
mod text;
mod workload;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::{
    bench, certify, chat, classify, compare, convert, convert_adapter, devices, embed, index, inspect, logits, rank,
    run, schema, search, selfcheck, tokenize, try_template, verify,
};

/// Runs small language models in integers: the same tokens on every machine.
///
/// MODEL is a .sslm file, or a checkpoint folder or Hugging Face name (owner/name or owner/name@revision), which is
/// converted once into your cache.
#[derive(Parser)]
#[command(name = "superslm", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Converts a checkpoint into a .sslm file
    Convert(convert::Convert),
    /// Converts a PEFT LoRA adapter, for one model
    ConvertAdapter(convert_adapter::ConvertAdapter),
    /// Streams one reply
    Run(run::Run),
    /// Holds a conversation, one turn a line
    Chat(chat::Chat),
    /// Prints how likely each of several replies is
    Rank(rank::Rank),
    /// Reads a JSON string a line, and prints its embedding as a JSON list of numbers
    Embed(embed::Embed),
    /// Reads a JSON string a line, and prints the best passages for it
    Search(search::Search),
    /// Reads a JSON string a line, and prints the label whose examples it is most like
    Classify(classify::Classify),
    /// Embeds passages and documents into an index file, for a game to ship
    Index(index::BuildIndex),
    /// Reads a JSON string a line, and prints a JSON list of token ids a line
    Tokenize(tokenize::Tokenize),
    /// Writes every position's logits, as f32 [tokens, vocabulary]
    Logits(logits::Logits),
    /// Measures how far two models' predictions are apart, with their perplexities and sizes
    Compare(compare::Compare),
    /// Compiles a JSON Schema, or checks documents against its token masks
    Schema(schema::Schema),
    /// Shows a file's shape, limits, memory and sections
    Inspect(inspect::Inspect),
    /// Checks a model's hash, and replays its golden digests
    Verify(verify::Verify),
    /// Lists the GPUs that can run a model, best first
    Devices,
    /// Runs a built-in model on every CPU tier and GPU here, against pinned digests
    Selfcheck(selfcheck::Selfcheck),
    /// Checks and measures a graphics card, and writes a report to send in
    Certify(certify::Certify),
    /// Measures tokens a second, or for an embedder the time for a text
    Bench(bench::Bench),
    #[command(name = try_template::NAME, hide = true)]
    TryTemplate,
}

fn main() -> ExitCode {
    superslm_convert::trial::enable(try_template::NAME);
    let out = &mut terminal::Inert(io::stdout().lock());
    let outcome = match Arguments::parse().command {
        Command::Convert(command) => command.execute(out),
        Command::ConvertAdapter(command) => command.execute(out),
        Command::Run(command) => command.execute(out),
        Command::Chat(command) => command.execute(out),
        Command::Rank(command) => command.execute(out),
        Command::Embed(command) => command.execute(out),
        Command::Search(command) => command.execute(out),
        Command::Classify(command) => command.execute(out),
        Command::Index(command) => command.execute(out),
        Command::Tokenize(command) => command.execute(out),
        Command::Logits(command) => command.execute(),
        Command::Compare(command) => command.execute(out),
        Command::Schema(command) => command.execute(out),
        Command::Inspect(command) => command.execute(out),
        Command::Verify(command) => command.execute(out),
        Command::Devices => devices::execute(out),
        Command::Selfcheck(command) => command.execute(out),
        Command::Certify(command) => command.execute(out),
        Command::Bench(command) => command.execute(out),
        Command::TryTemplate => try_template::execute(),
    };
    match outcome.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading has all that they want, as with `| head`.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            if let Some(usage) = error.downcast_ref::<clap::Error>() {
                usage.exit();
            }
            progress::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
