//! What is done with whatever loads.

use superslm::{Budget, Decoder, Error, Keep, Request, Sequence, SequenceBuilder};

pub(crate) fn full_save(sequence: &mut Sequence) -> Result<Vec<u8>, Error> {
    sequence.request_full_save()?;
    loop {
        sequence.wait().and_then(|()| sequence.step(&mut Budget::layers(1)))?;
        if let Some(save) = sequence.take_full_save() {
            return Ok(save);
        }
    }
}

/// All that must be the same on every tier, after a batch of several tiles and then single rows.
pub(crate) fn results(builder: SequenceBuilder) -> Result<(Vec<i32>, Vec<u8>), String> {
    let run = || -> Result<_, Error> {
        let (mut sequence, mut values) = (builder.build()?, Vec::new());
        for (tokens, keep) in [(&[5, 0, 97, 1, 200, 33, 33, 8, 64][..], Keep::Logits), (&[7], Keep::Hidden)] {
            sequence.feed_tokens(tokens, keep).and_then(|()| sequence.flush())?;
            values.extend(sequence.logits().or(sequence.hidden()).unwrap());
        }
        let decoder = Decoder::sample(1).repetition_penalty(1.3);
        sequence.ask(Request::raw("e\u{301}").decoder(decoder).max_tokens(2)).and_then(|()| sequence.finish())?;
        // It has the tokens, the KV cache and the counts of clamps.
        Ok((values, full_save(&mut sequence)?))
    };
    run().map_err(|error| error.to_string())
}

/// Does a little of everything to a sequence. Any of it may fail, with an error.
pub(crate) fn live_on(mut sequence: Sequence) {
    let step = |sequence: &mut Sequence| {
        _ = sequence.step(&mut Budget::layers(24));
        _ = (sequence.status(), sequence.take_text(), sequence.thought(), sequence.history(), sequence.digest());
        _ = (sequence.free_tokens(), sequence.is_complete(), sequence.fork(), sequence.save());
    };
    step(&mut sequence);
    _ = (sequence.interrupt(), sequence.take_reply(), sequence.ask(Request::new("It's 1 e\u{301}가").max_tokens(2)));
    step(&mut sequence);
    _ = (sequence.undo(), sequence.undo(), sequence.ask(Request::new("So?").think(2).max_tokens(1)));
    step(&mut sequence);
}
