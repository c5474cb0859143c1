//! Money that moves between accounts, and neither appears nor vanishes.

use super::timeline::observations;
use crate::{
    budget::Limit,
    history::ValueId,
    invariants::{call::Call, claim::Claim, decode::accounts, inquiry::Inquiry},
};

pub(super) fn judge(inquiry: &mut Inquiry, calls: &[Call]) -> Result<(), Limit> {
    let values = inquiry.values;
    let mut reads: Vec<_> = observations(calls).collect();
    reads.sort_by_key(|read| read.end);
    let mut baseline = None;
    for &read in &reads {
        let held = accounts(values, read.value).unwrap_or_default();
        inquiry.spend(held.len())?;
        let mut total = Some(0);
        for &[account, balance] in &held {
            let amount = values.as_i64(balance);
            total = total.zip(amount).map(|(total, amount)| total + i128::from(amount));
            if amount.is_none_or(|amount| amount < 0) {
                inquiry.accuse(calls, Claim::BadBalance { read, account, balance });
            }
        }
        let Some(total) = total else { continue };
        let names: Vec<ValueId> = held.iter().map(|[account, _]| *account).collect();
        let (first, first_names, first_total) =
            &*baseline.get_or_insert_with(|| (read, names.clone(), total));
        if names != *first_names {
            inquiry.accuse(calls, Claim::WrongAccounts { first, read });
        } else if total != *first_total {
            let reads = [(*first, *first_total), (read, total)];
            inquiry.accuse(calls, Claim::WrongTotal { reads });
        }
    }
    if reads.len() < 2 || baseline.is_some_and(|(_, names, _)| names.is_empty()) {
        inquiry.undecided("there are no two reads of accounts to compare");
    }
    if reads.windows(2).all(|pair| pair[0].value == pair[1].value) {
        inquiry.overlook("Banks in which no read saw any money move", 1);
    }
    Ok(())
}
