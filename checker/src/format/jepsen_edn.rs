//! Jepsen's `history.edn`: one map per event, bare or in a vector or list.

use super::{
    edn::{self, Cursor},
    jepsen::{Event, Pairing, Process},
    source::{Source, Stop},
};
use crate::{
    Error, History,
    budget::Budget,
    history::{ValueId, Values},
};

/// The fields of an event as unparsed EDN, empty where absent.
#[derive(Default)]
pub(super) struct Forms<'a> {
    pub process: &'a [u8],
    pub kind: &'a [u8],
    pub function: &'a [u8],
    pub key: &'a [u8],
    pub value: &'a [u8],
    /// Stands for `value`, which is most of a history and so is best read only once.
    pub interned_value: Option<ValueId>,
    pub error: &'a [u8],
    pub node: &'a [u8],
    pub index: &'a [u8],
    pub notes: &'a [u8],
    pub unknown_fields: Vec<[&'a [u8]; 2]>,
}

impl Forms<'_> {
    pub fn intern(&self, values: &mut Values) -> Result<Event, String> {
        let process = Process::from_text(str::from_utf8(self.process).unwrap_or("?"), values);
        if process == Process::Nemesis {
            return Ok(Event::of_nemesis());
        }
        let text = |form| String::from_utf8_lossy(form).into_owned();
        Ok(Event {
            process,
            kind: edn::intern(self.kind, values)?,
            function: edn::intern(self.function, values)?,
            key: edn::intern(self.key, values)?,
            value: match self.value {
                [] => self.interned_value,
                form => Some(edn::intern(form, values)?),
            },
            // Only a diagnostic, so it need not be a value that can be compared.
            error: edn::intern(self.error, values).unwrap_or_default(),
            node: edn::intern(self.node, values)?,
            index: str::from_utf8(self.index).ok().and_then(|index| index.parse().ok()),
            notes: edn::intern(self.notes, values)?,
            unknown_fields: self.unknown_fields.iter().map(|field| field.map(text)).collect(),
        })
    }
}

pub(super) fn read(source: &mut Source, budget: Budget) -> Result<History, Error> {
    let (mut pairing, mut scratch) = (Pairing::new(budget), Vec::new());
    source.records(next_form, |source| {
        let (event, length) = source.parse(|bytes| {
            let mut cursor = Cursor::partial(bytes);
            let forms = map(&mut cursor, pairing.values(), &mut scratch)?;
            Ok((forms.intern(pairing.values()), cursor.offset))
        })?;
        pairing.add(source.line(), event)?;
        source.advance(length);
        Ok(())
    })?;
    pairing.finish()
}

fn next_form(source: &mut Source) -> Result<Option<u8>, Error> {
    loop {
        match source.peek()? {
            Some(b',') => source.advance(1),
            Some(b';') => _ = source.take_line()?,
            next => return Ok(next),
        }
    }
}

fn map<'a>(
    cursor: &mut Cursor<'a>,
    values: &mut Values,
    scratch: &mut Vec<ValueId>,
) -> Result<Forms<'a>, Stop> {
    if !cursor.accept(b'{', 0)? {
        return Err(cursor.bad("expected an EDN map, such as {:process 0, :type :invoke, ...}"));
    }
    let mut forms = Forms::default();
    loop {
        let (name, form) = match cursor.plain_entry() {
            Some(entry) => entry,
            None if cursor.accept(b'}', 0)? => return Ok(forms),
            None => {
                let name = cursor.form()?;
                if name == b":value"
                    && forms.value.is_empty()
                    && forms.interned_value.is_none()
                    && let Some(value) = cursor.plain_value(values, scratch)
                {
                    forms.interned_value = Some(value);
                    continue;
                }
                (name, cursor.form()?)
            }
        };
        let field = match name {
            b":process" => &mut forms.process,
            b":type" => &mut forms.kind,
            b":f" => &mut forms.function,
            b":key" => &mut forms.key,
            b":value" => &mut forms.value,
            b":error" => &mut forms.error,
            b":node" => &mut forms.node,
            b":index" => &mut forms.index,
            b":landfall" => &mut forms.notes,
            b":time" => continue,
            _ => {
                forms.unknown_fields.push([name, form]);
                continue;
            }
        };
        if !std::mem::replace(field, form).is_empty()
            || name == b":value" && forms.interned_value.is_some()
        {
            return Err(cursor.bad(format!("duplicate field `{}`", name.escape_ascii())));
        }
    }
}
