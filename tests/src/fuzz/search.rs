//! Embedders and indexes.

use std::sync::LazyLock;

use superslm::{Embedder, Hit, Index, Intents, ModelBuilder, Passage, Query};
use superslm_core::synthetic::random_embedder;
use superslm_format::{Kind, Pooling};

use super::choices::Choices;
use super::files::{scalar, some_tier};
use super::forge::Seed;
use super::seeds::{EMBEDDER, EMBEDDER_BYTES, SHAPE};
use crate::Checkpoint;

const TEXTS: [&str; 3] = ["", "The thé e\u{301}\u{323} 一가 [SEP] 12, and\u{0}ing?", "eeeee the"];

static EMBEDDERS: LazyLock<[Seed; 4]> = LazyLock::new(|| {
    let [word_piece, unigram] =
        [Checkpoint::bert(), Checkpoint::bert_with_unigram()].map(|bert| bert.to_embedder(&[]).unwrap().0);
    [EMBEDDER_BYTES.clone(), word_piece, unigram, random_embedder(&SHAPE, Pooling::Last)]
        .map(|bytes| Seed::new(Kind::Embedder, bytes))
});

static INDEX: LazyLock<Seed> = LazyLock::new(|| {
    let index = Index::new(&EMBEDDER);
    for (number, text) in TEXTS.iter().cycle().take(20).enumerate() {
        index.add(Passage::new(*text).tags(["a", "é"].into_iter().take(number % 3))).unwrap();
    }
    index.remove(4);
    Seed::new(Kind::Index, index.save().unwrap())
});

/// Does a little of everything to an index.
fn results(index: &Index) -> Result<(Vec<Hit>, Vec<u8>), String> {
    let run = || -> Result<_, superslm::Error> {
        _ = (index.add_document(TEXTS.join("\n\n")), index.remove(1), index.get(2));
        Ok((index.search(Query::new(TEXTS[1]).top(30).tags(["a"]))?.finish()?, index.save()?))
    };
    run().map_err(|error| error.to_string())
}

/// A damaged embedder is refused, or gives the scalar tier's results on another.
pub fn embedder(input: &[u8]) -> bool {
    embedder_on(input, some_tier(input))
}

/// As [`embedder`], with the other one set up by `builder`.
pub fn embedder_on(input: &[u8], builder: ModelBuilder) -> bool {
    let choices = &mut Choices::new(input);
    let bytes = choices.pick(&*EMBEDDERS).forged(choices);
    let Ok(reference) = scalar().load_embedder(bytes.clone()) else { return false };
    // A GPU replays the golden run, which the damage has made wrong.
    let Ok(other) = builder.load_embedder(bytes).inspect_err(|_| assert!(reference.verify().is_err())) else {
        return false;
    };
    let run = |embedder: &Embedder| {
        let intent = Intents::new(embedder, [("a", TEXTS)]).and_then(|it| it.classify("the")?.finish());
        (embedder.embed(TEXTS).and_then(|mut job| job.finish()).ok(), intent.ok(), results(&Index::new(embedder)))
    };
    assert!(run(&other) == run(&reference), "{:?} differs from the scalar tier", other.kernel());
    true
}

/// A damaged index is refused, or gives the scalar tier's results on another, and can be saved and loaded again.
pub fn index(input: &[u8]) -> bool {
    let bytes = INDEX.forged(&mut Choices::new(input));
    let Ok(rebuilt) = Index::rebuild(&EMBEDDER, bytes.clone()) else { return false };
    let reference = scalar().load_embedder(&**EMBEDDER_BYTES).unwrap();
    let found = results(&rebuilt);
    assert!(found == results(&Index::rebuild(&reference, bytes).unwrap()), "it differs from the scalar tier");
    assert_eq!(Index::load(&EMBEDDER, found.unwrap().1).unwrap().len(), rebuilt.len());
    true
}
