//! Money that moves between accounts, and neither appears nor vanishes.

use super::timeline::observations;
use crate::{
    budget::Limit,
    history::ValueId,
    invariants::{call::Call, claim::Claim, context::Context, decode::accounts},
};

pub(super) fn judge(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    let (values, bank) = (context.values, context.bank);
    let mut reads: Vec<_> = observations(calls).collect();
    reads.sort_by_key(|read| read.end);
    let mut baseline = None;
    for &read in &reads {
        let held = accounts(values, read.value).unwrap_or_default();
        context.spend(held.len())?;
        let mut total = Some(0);
        for &[account, balance] in &held {
            let amount = values.as_i64(balance);
            total = total.zip(amount).map(|(total, amount)| total + i128::from(amount));
            if amount.is_none_or(|amount| amount < 0 && !bank.allows_negative) {
                context.report(calls, Claim::BadBalance { read, account, balance });
            }
        }
        let Some(total) = total else { continue };
        let names: Vec<ValueId> = held.iter().map(|[account, _]| *account).collect();
        let (first, first_names, first_total) =
            &*baseline.get_or_insert_with(|| (read, names.clone(), total));
        if names != *first_names {
            context.report(calls, Claim::WrongAccounts { first, read });
        } else if let Some(given) = bank.total.map(i128::from) {
            if total != given {
                context.report(calls, Claim::NotTheTotal { read, total, given });
            }
        } else if total != *first_total {
            let reads = [(*first, *first_total), (read, total)];
            context.report(calls, Claim::WrongTotal { reads });
        }
    }
    if baseline.is_none_or(|(_, names, _)| names.is_empty()) {
        context.undecided("no read of accounts was answered");
    } else if reads.len() < 2 && bank.total.is_none() {
        context.undecided("there are no two reads of accounts to compare, and no total was given");
    }
    if bank.total.is_none() {
        context.count_unseen(
            "Banks without a given total, where a loss before the first read passes",
            1,
        );
    }
    if reads.windows(2).all(|pair| pair[0].value == pair[1].value) {
        context.count_unseen("Banks in which no read saw any money move", 1);
    }
    Ok(())
}
