//! Writes the properties of an object, and the arguments of a call.

use std::rc::Rc;

use super::rules::*;
use super::{Compiler, Pending, Result, Strings};
use crate::automaton::Node;
use crate::calls::CallSyntax;
use crate::error::at_most;
use crate::limits;

/// What the arguments of a tool can be.
pub(crate) struct Arguments {
    /// From the first one's name to the last one's value.
    pub(crate) some: Node,
    pub(crate) may_be_none: bool,
}

impl<'a> Compiler<'a, '_> {
    /// With `call`, they are that call's arguments.
    pub(super) fn properties(
        &mut self,
        rules: &Rules<'a>,
        names: &[&'a str],
        pending: &[Pending],
        depth: usize,
        call: Option<&CallSyntax>,
    ) -> Result<Node> {
        at_most(names.len(), limits::PROPERTIES, "properties in an object")?;
        if self.is_canonical {
            self.note_order(names, depth)?;
        }
        let (least, most) = (rules.property_count.0 as usize, rules.property_count.1 as usize);
        // Counts past this one need not be told apart.
        let top = if most < names.len() { most } else { least.min(names.len()) }.max(1);
        self.count_visits(names.len() * (top - 1))?;
        let separator = self.automaton.literal(call.map_or(b", ", |call| &call.between_arguments));
        // The members from one on, by how many have come before them.
        let mut rests: Vec<_> = (0..=top).map(|count| if count >= least { Node::END } else { Node::DEAD }).collect();
        for name in names.iter().rev() {
            let is_next = |&&(index, passed): &&Pending| self.narrowings[index].0.get(passed) == Some(name);
            let pending: Vec<_> = pending.iter().filter(is_next).map(|&(index, passed)| (index, passed + 1)).collect();
            let member = self.member(rules, name, &pending, depth, call)?;
            // Left out, a narrowed field would get its default, which may be outside its limits.
            let is_required = rules.required.contains(name) || !pending.is_empty();
            for count in 0..=top {
                let rest = if count < most { rests[top.min(count + 1)] } else { Node::DEAD };
                let with = self.automaton.sequence([if count == 0 { Node::END } else { separator }, member, rest]);
                rests[count] = if is_required { with } else { self.automaton.either(with, rests[count]) };
            }
        }
        Ok(rests[0])
    }

    fn member(
        &mut self,
        rules: &Rules<'a>,
        name: &'a str,
        pending: &[Pending],
        depth: usize,
        call: Option<&CallSyntax>,
    ) -> Result<Node> {
        self.count_visits(name.len() / 64)?;
        if !self.is_valid(&rules.name_schemas(), &name.into())? {
            return Ok(Node::DEAD);
        }
        let schemas = rules.member(name);
        let Some(call) = call else {
            let value = self.value(&schemas, pending, depth)?;
            let name = self.spell(&name.into(), Strings::Quoted);
            return Ok(name.map_or(Node::DEAD, |name| self.between(&(name + ": "), value, "")));
        };
        crate::tools::check_name("an argument", name)?;
        let strings = if call.has_bare_strings { Strings::Bare } else { Strings::Quoted };
        if call.has_bare_strings {
            let others = self.value_with(Strings::Omitted, &schemas, pending, depth)?;
            self.non_strings.push((name, others));
        }
        let parts = [
            self.literal(name),
            self.automaton.literal(&call.before_value),
            self.value_with(strings, &schemas, pending, depth)?,
        ];
        Ok(self.automaton.sequence(parts))
    }

    /// A tool that declares no properties takes no arguments.
    pub(super) fn arguments(
        &mut self,
        root: Subschema<'a>,
        pending: &[Pending],
        call: &CallSyntax,
    ) -> Result<Arguments> {
        let (mut options, mut may_be_none) = (Vec::new(), false);
        for rules in self.read(&[root])?.iter().filter(|rules| rules.types & OBJECT != 0 && rules.values.is_none()) {
            self.check_rivals(rules)?;
            let has_values = |members: &&Rc<Members<'a>>| {
                let others = members.others.as_ref().and_then(|others| others.value.as_object());
                !members.patterned.is_empty() || others.is_some_and(|keywords| !keywords.is_empty())
            };
            if let Some(map) = rules.objects.iter().find(has_values).filter(|_| rules.names().is_empty()) {
                return Err(map.owner.error("properties", "is missing: a tool's arguments must have names"));
            }
            let members = self.properties(rules, &rules.names(), pending, limits::DEPTH - 1, Some(call))?;
            may_be_none |= self.automaton.accepts(members);
            options.push(self.automaton.without(members, b""));
        }
        Ok(Arguments { some: self.automaton.any_of(options), may_be_none })
    }
}
