//! The operations that take several steps, for any system that has transactions.

use landfall_checker::Model;
use serde_json::Value;

use crate::{CallError, Request, stored_value};

/// One that is open. A key holds a text.
pub trait Transaction {
    fn get(&mut self, key: &str) -> Result<Option<String>, CallError>;

    fn put(&mut self, key: &str, text: &str) -> Result<(), CallError>;

    /// From then on, `get` gives the key's items joined by commas.
    fn append(&mut self, key: &str, item: &str) -> Result<(), CallError>;
}

pub fn is_transactional(model: Model) -> bool {
    matches!(model, Model::ListAppend | Model::RwRegister | Model::LongFork | Model::Bank)
}

pub fn perform(
    txn: &mut impl Transaction,
    model: Model,
    request: &Request,
) -> Result<Value, CallError> {
    let (key, input, unsupported) =
        (&request.key, &request.input, || CallError::unsupported(request));
    let account = |number: u64| format!("{key}/{number}");
    let number = |field| input[field].as_u64().ok_or_else(unsupported);
    match (model, request.op_type.as_str()) {
        (Model::Bank, "read") => {
            (0..number("accounts")?).map(|it| read(txn, model, &account(it))).collect()
        }
        (Model::Bank, "transfer") => {
            let amount = number("amount")?.cast_signed();
            // Each balance is read and then written, so that a lost update changes the total.
            for (name, change) in
                [(account(number("from")?), -amount), (account(number("to")?), amount)]
            {
                let balance = read(txn, model, &name)?.as_i64();
                let balance =
                    balance.ok_or_else(|| CallError::definite("a balance is no number"))?;
                txn.put(&name, &balance.saturating_add(change).to_string())?;
            }
            Ok(Value::Null)
        }
        (_, "read") => read(txn, model, key),
        (_, "write") => txn.put(key, &input.to_string()).map(|()| Value::Null),
        (_, "txn") => {
            let mut steps = input.clone();
            for step in steps.as_array_mut().into_iter().flatten() {
                let Some([verb, Value::String(key), value]) =
                    step.as_array_mut().map(|all| &mut all[..])
                else {
                    return Err(unsupported());
                };
                match verb.as_str() {
                    Some("r") => *value = read(txn, model, key)?,
                    Some("w") => txn.put(key, &value.to_string())?,
                    Some("append") => txn.append(key, &value.to_string())?,
                    _ => return Err(unsupported()),
                }
            }
            Ok(steps)
        }
        _ => Err(unsupported()),
    }
}

fn read(txn: &mut impl Transaction, model: Model, key: &str) -> Result<Value, CallError> {
    let text = txn.get(key)?;
    Ok(match model {
        Model::ListAppend | Model::Set | Model::SetFull => {
            stored_value(format!("[{}]", text.unwrap_or_default()).as_bytes())
        }
        Model::Bank => text.map_or(0.into(), |text| stored_value(text.as_bytes())),
        _ => text.map_or(Value::Null, |text| stored_value(text.as_bytes())),
    })
}
