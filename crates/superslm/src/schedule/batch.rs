//! Chooses who goes through the model together.

use arrayvec::ArrayVec;
use superslm_core::MAX_BATCH;

use super::advance::advance;
use super::{Member, Meter, Reader};
use crate::Model;
use crate::engine::Session;

/// The rows that prompts get beside those who are speaking: as many as they have, within these limits. With fewer, the
/// weights would be read for too little; with more, a speaker's token would take over twice its usual time.
const PROMPT_ROWS: [usize; 2] = [8, MAX_BATCH / 2];

/// Takes the first of `members`, who are in order of rank, through the layers or the head, with all who can join.
pub(super) fn run(session: &mut dyn Session, model: &Model, members: &mut [Member<'_>], meter: &mut Meter<'_>) {
    if members[0].reader.chunk.is_none() {
        start(model, members);
    }
    let cursor = members[0].reader.chunk.as_ref().expect("the leader always gets a row").cursor;
    let (mut group, mut rows) = (ArrayVec::<&mut Reader, MAX_BATCH>::new(), 0);
    for member in members.iter_mut().filter(|member| member.can_read() && member.is_on(model)) {
        let chunk = member.reader.chunk.as_ref().filter(|chunk| chunk.cursor == cursor);
        if let Some(more) = chunk.map(|chunk| chunk.rows).filter(|more| rows + more <= MAX_BATCH) {
            rows += more;
            group.push(member.reader);
        }
    }

    if !equip(session, &mut group, meter) {
        return;
    }
    match advance(session, model, &mut group, meter) {
        Ok(false) => {}
        Ok(true) => {
            group.into_iter().for_each(|reader| reader.end_stage(session));
            for member in members.iter_mut().filter(|_| !cursor.is_past_layers()) {
                (member.reader.waited, member.reader.is_passed_over) = (member.reader.waited + 1, false);
            }
        }
        Err(error) => group.into_iter().for_each(|reader| reader.failure = Some(error.clone())),
    }
}

/// Shares out the rows of a new batch.
fn start(model: &Model, members: &mut [Member<'_>]) {
    let readers = || members.iter().filter(|member| member.can_read()).map(|member| &member.reader);
    let speakers = || readers().filter(|reader| reader.is_speaking());
    let least_claim = readers().map(|reader| reader.urgency().weight()).max().unwrap_or(0);
    let first_speaker = speakers().map(|reader| reader.urgency()).max();
    let (mut rows, mut prompt_rows) = (MAX_BATCH, speakers().count().clamp(PROMPT_ROWS[0], PROMPT_ROWS[1]));

    for member in members.iter_mut().filter(|member| member.can_read() && member.is_on(model)) {
        if member.reader.chunk.is_some() || member.claim() < least_claim {
            continue;
        }
        let gives_way = !member.reader.is_speaking() && Some(member.reader.urgency()) <= first_speaker;
        let taken = member.reader.start_chunk(if gives_way { rows.min(prompt_rows) } else { rows });
        rows -= taken;
        prompt_rows -= if gives_way { taken } else { 0 };
    }
    // A batch counts as missed even if it is cancelled before its end.
    for reader in members.iter_mut().map(|member| &mut member.reader).filter(|reader| reader.chunk.is_none()) {
        reader.waited += u64::from(std::mem::replace(&mut reader.is_passed_over, true));
    }
}

/// Gets everyone their pages and rows, and says whether that is done. Copying a page takes time, so it may not be.
fn equip(session: &mut dyn Session, group: &mut [&mut Reader], meter: &mut Meter<'_>) -> bool {
    for reader in group {
        match reader.equip(session) {
            Ok(false) => continue,
            Ok(true) => meter.note_progress(),
            Err(error) => reader.failure = Some(error),
        }
        if reader.failure.is_some() || !meter.has_time() {
            return false;
        }
    }
    true
}
