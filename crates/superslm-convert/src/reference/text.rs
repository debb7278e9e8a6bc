//! The texts that the float pass runs on. Rounding is guided by one and judged on another, or it would look too good.

use superslm_format::Vocabulary;
use superslm_format::chat::{ChatFormat, Message, Piece, Position, Renderer, Role};

use crate::Error;

/// The most tokens of the text that is scored, and of each that guides.
const CHECKED_TOKENS: usize = 192;
const GUIDING_TOKENS: usize = 80;

const CHECKED: &str = "Harrowgate Light was built in 1862, after three grain ships ran aground on the reef in a single \
    winter. Its first keeper, a retired sailmaker named Edith Crane, tended the lamp for thirty-one years and kept a \
    diary of every vessel that passed. The tower is 24 metres high, and is made of granite from the quarry at Stennet. \
    It was automated in 1974.\n\n\"You should not have come tonight,\" the keeper said, holding up her lantern. \"The \
    causeway floods at ten, and nobody has ever crossed it twice in a storm.\"\n\"Then I will have to stay until \
    morning,\" said the pedlar. \"Would you take a pound of tea for a bed by the stove?\"\n\nTo make the tea, boil \
    fresh water, warm the pot, and add one spoonful for each cup. Leave it for about four minutes before you pour. \
    Green tea needs cooler water, because its leaves turn bitter when they are scalded.";
const PROSE: &str = "When the pass closed in the autumn of 1409, the army wintered at Vell, a market town on the river. \
    Historians disagree about its size: some put it at 6,000 men, others at half that. By spring, disease and desertion \
    had done what the enemy could not, and the duke signed a treaty that his son would later break.";
const SYSTEM: &str = "You are Odo, a merchant.";
const REQUEST: &str = "What do you sell? Answer in JSON too.";
const REPLY: &str = "Ah, welcome, friend! I have rope, salt and a fine old map.\n{\"item\": \"rope\", \"price\": 12}\n\
    ¿Algo más? 谢谢！ for item in stock: print(item)";
/// Another first token, for a model whose texts start with none of their own.
const FRAGMENT: &str = " and";

/// The run that is scored, and then those that guide. None is empty or longer than the `context`.
pub(crate) fn runs(
    vocabulary: Vocabulary<'_>,
    chat: Option<&ChatFormat>,
    context: usize,
) -> Result<Vec<Vec<u32>>, Error> {
    let raw = |text| {
        let tokens = superslm::tokenize_pieces(vocabulary, &[Piece::Plain(text)])?;
        Ok::<_, Error>(vocabulary.start.into_iter().chain(tokens).collect::<Vec<_>>())
    };
    let talk = match chat {
        Some(format) => {
            let mut renderer = Renderer::new(&format.layout, Position::Start);
            for (role, text) in [(Role::System, SYSTEM), (Role::User, REQUEST), (Role::Assistant, REPLY)] {
                renderer.message(&Message::text(role, text), char::is_whitespace);
            }
            superslm::tokenize_pieces(vocabulary, &renderer.pieces())?
        }
        None => raw(REPLY)?,
    };
    let runs =
        [(raw(CHECKED)?, CHECKED_TOKENS), (raw(PROSE)?, GUIDING_TOKENS), (talk, GUIDING_TOKENS), (raw(FRAGMENT)?, 1)];
    let cut = |(mut run, most): (Vec<u32>, usize)| {
        run.resize(run.len().clamp(1, most.min(context)), 0);
        run
    };
    Ok(runs.map(cut).into())
}
