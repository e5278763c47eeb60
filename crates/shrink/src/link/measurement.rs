//! What one link shows: the size of each function, and the inliner's decision on each call.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::program::{Program, Sizes};
use crate::recipe::{FunctionId, Functions};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Measurement {
    sizes: Sizes,
    /// By function. It is 0 for one that is inlined everywhere, or folded into another.
    bytes: Vec<u64>,
    /// Each set of equal functions that the linker has folded into its first.
    folded: Vec<Vec<FunctionId>>,
    calls: Vec<Call>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) caller: FunctionId,
    pub(crate) callee: FunctionId,
    pub(crate) is_inlined: bool,
    pub(crate) decision: Decision,
}

/// Why a call is inlined, or is not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Decision {
    /// By LLVM's estimate of the growth, which counts 5 for an instruction.
    Cost(i32),
    /// By an attribute, or because it cannot be done.
    Forced,
}

impl Measurement {
    pub(super) fn new(program: &Program, remarks: &str, functions: &Functions) -> Result<Self> {
        let mut by_address = BTreeMap::<_, Vec<_>>::new();
        for symbol in program.functions()? {
            if let Some(id) = functions.id(symbol.name) {
                by_address.entry((symbol.address, symbol.bytes)).or_default().push(id);
            }
        }
        let (mut bytes, mut folded) = (vec![0; functions.all().len()], Vec::new());
        for ((_, size), mut ids) in by_address {
            ids.sort_unstable();
            bytes[ids[0]] += size;
            if ids.len() > 1 {
                folded.push(ids);
            }
        }
        let calls = remarks.lines().filter_map(|remark| Call::parse(remark, functions)).collect();
        Ok(Self { sizes: program.sizes(), bytes, folded, calls })
    }

    #[cfg(test)]
    pub(crate) fn made_up(bytes: &[u64], folded: &[&[FunctionId]], calls: &[Call]) -> Self {
        let folded = folded.iter().map(|ids| ids.to_vec()).collect();
        Self { sizes: Sizes::default(), bytes: bytes.to_vec(), folded, calls: calls.to_vec() }
    }

    pub(crate) fn sizes(&self) -> Sizes {
        self.sizes
    }

    pub(crate) fn bytes(&self) -> &[u64] {
        &self.bytes
    }

    pub(crate) fn folded(&self) -> &[Vec<FunctionId>] {
        &self.folded
    }

    pub(crate) fn calls(&self) -> &[Call] {
        &self.calls
    }
}

impl Call {
    /// Reads a line such as `a.rs:1:2: 'f' not inlined into 'g' because too costly (cost=60, ...)`.
    fn parse(remark: &str, functions: &Functions) -> Option<Self> {
        let (before, after) = remark.split_once(" inlined into '")?;
        let (before, negation) = before.rsplit_once('\'')?;
        let (_, callee) = before.rsplit_once('\'')?;
        let (caller, reason) = after.split_once('\'')?;
        let cost = reason.split_once("(cost=").and_then(|(_, cost)| cost.split_once(','));
        let cost = cost.and_then(|(cost, _)| cost.parse().ok());
        Some(Self {
            caller: functions.id(caller)?,
            callee: functions.id(callee)?,
            is_inlined: negation.is_empty(),
            decision: cost.map_or(Decision::Forced, Decision::Cost),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remarks_give_calls() {
        let functions = Functions::new([("f", 1), ("g", 1)]);
        let parse = |remark: &str| {
            let call = Call::parse(&format!("it's.rs:1:2: {remark}"), &functions)?;
            Some((call.callee, call.caller, call.is_inlined, call.decision))
        };
        assert_eq!(
            parse("'f' inlined into 'g' with (cost=-14990, threshold=15) at callsite g:1:5;"),
            Some((0, 1, true, Decision::Cost(-14990)))
        );
        assert_eq!(
            parse("'g' not inlined into 'f' because too costly to inline (cost=60, threshold=15)"),
            Some((1, 0, false, Decision::Cost(60)))
        );
        assert_eq!(
            parse("'f' inlined into 'g' with (cost=always): always inline attribute, or so"),
            Some((0, 1, true, Decision::Forced))
        );
        assert_eq!(parse("'memcpy' will not be inlined into 'g' because it has no body"), None);
        assert_eq!(parse("warning: cannot find entry symbol"), None);
    }
}
