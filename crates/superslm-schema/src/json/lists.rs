//! Writes what is inside an array or a map.

use super::rules::*;
use super::{Compiler, Pending, Result, Strings};
use crate::automaton::{Node, Set, UNBOUNDED, one_fewer};
use crate::error::at_most;
use crate::limits;

impl<'a> Compiler<'a, '_> {
    /// From `least` to `most` of `item`, each after a comma unless it is the first of all.
    fn separated(&mut self, item: Node, (least, most): (u32, u32), is_first: bool) -> Node {
        let later = self.between(", ", item, "");
        if !is_first {
            return self.automaton.repeat(later, least, most);
        }
        let rest = one_fewer(least, most).map_or(Node::DEAD, |(least, most)| self.automaton.repeat(later, least, most));
        let some = self.automaton.then(item, rest);
        if least == 0 { self.automaton.optional(some) } else { some }
    }

    /// The same, but no item comes twice. If the items are `members` of a map, no name does.
    fn distinct(&mut self, items: Node, members: Option<Node>, (least, most): (u32, u32)) -> Result<Node> {
        at_most(least as usize, limits::DISTINCT_ITEMS, "items or names that must be there and must differ")?;
        self.has_sets |= most > 1;
        if most <= 1 || self.lets_items_repeat {
            return Ok(self.separated(members.unwrap_or(items), (least, most), true));
        }
        if least > 1 && items != Node::DEAD {
            // Each byte of an item that could be one of the shortest costs memory in proportion to the whole item.
            let (bytes, [one, all]) = (self.automaton.distance(items) as usize, limits::DISTINCT_BYTES);
            let is_nested = self.has_inner_sets && members.is_none();
            let one = if is_nested { limits::NESTED_DISTINCT_BYTES } else { one };
            at_most(bytes, one.min(all / least as usize), "bytes in the shortest of several items that must differ")?;
            self.has_inner_sets |= self.is_canonical;
        }
        let shortest = self.automaton.distance(members.unwrap_or(items)) as usize;
        self.count_visits(if items == Node::DEAD { 0 } else { shortest.saturating_mul(1 + least as usize) / 8 })?;
        let some = self.automaton.distinct(Set { unused: items, members, least, most });
        Ok(if least == 0 { self.automaton.optional(some) } else { some })
    }

    pub(super) fn items(&mut self, rules: &Rules<'a>, pending: &[Pending], depth: usize) -> Result<Node> {
        let (least, most) = rules.item_count;
        let first = rules.arrays.iter().map(|items| items.first.len() as u32).fold(0, u32::max).min(most);
        if let Some(owner) = rules.unique_items.as_ref().filter(|_| most > 1) {
            if first > 0 {
                return Err(owner.error("uniqueItems", "is not supported for a tuple"));
            }
            let item = self.canonically(owner, |this| this.value(&rules.item(0), pending, depth))?;
            return self.distinct(item, None, rules.item_count);
        }
        let rest = if first < most { self.value(&rules.item(first as usize), pending, depth)? } else { Node::DEAD };
        let counts = (least.saturating_sub(first), if most == UNBOUNDED { most } else { most - first });
        let mut items = self.separated(rest, counts, first == 0);
        for index in (0..first).rev() {
            let item = self.value(&rules.item(index as usize), pending, depth)?;
            let item = self.between(if index == 0 { "" } else { ", " }, item, "");
            items = self.automaton.then(item, items);
            items = if index >= least { self.automaton.optional(items) } else { items };
        }
        Ok(items)
    }

    /// Members of any names. Where there are patterns, only names that match one are written.
    pub(super) fn map(&mut self, rules: &Rules<'a>, pending: &[Pending], depth: usize) -> Result<Node> {
        let mut patterned = rules.objects.iter().filter(|members| !members.patterned.is_empty());
        let (main, second) = (patterned.next(), patterned.next());
        let others = rules
            .objects
            .iter()
            .filter(|members| members.patterned.is_empty())
            .filter_map(|members| members.others.clone());
        let others: Vec<_> = others.collect();

        let mut kinds = vec![(None, others.clone())];
        if let Some(Members { owner, patterned, .. }) = main.map(|members| &**members) {
            self.count_visits(64 * patterned.len() * patterned.len())?;
            let overlaps = |index: usize| {
                patterned[..index]
                    .iter()
                    .any(|(earlier, _)| !earlier.and(&patterned[index].0).is_ok_and(|both| both.is_empty()))
            };
            if second.is_some() || (0..patterned.len()).any(overlaps) {
                return Err(owner.error("patternProperties", "has patterns that may overlap"));
            }
            kinds = patterned
                .iter()
                .map(|(names, schema)| (Some((owner, names)), [&others[..], std::slice::from_ref(schema)].concat()))
                .collect();
        }
        let (mut all_names, mut members) = (Vec::new(), Vec::new());
        for (pattern, schemas) in kinds {
            let mut names = Vec::new();
            for mut name in self.read(&rules.name_schemas())? {
                name.types &= STRING;
                if let Some((owner, language)) = pattern {
                    self.restrict(&mut name, language.clone())
                        .map_err(|problem| owner.error("patternProperties", problem))?;
                }
                self.write(name, Strings::Quoted, &[], 0, &mut names)?;
            }
            let (names, value) = (self.automaton.any_of(names), self.value(&schemas, pending, depth)?);
            let after_name = self.between(": ", value, "");
            all_names.extend((value != Node::DEAD).then_some(names));
            members.push(self.automaton.then(names, after_name));
        }
        let (names, members) = (self.automaton.any_of(all_names), self.automaton.any_of(members));
        // Two members could come in either order, which would give one value two texts.
        let (least, most) = rules.property_count;
        self.distinct(names, Some(members), (least, if self.is_canonical { most.min(1) } else { most }))
    }
}
