//! pass@1: runs an answer against its row's test, in the sandbox.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::case::Case;
use crate::lazy_regex::LazyRegex;
use crate::model::{Mark, Reference};
use crate::process::{Execution, Sandbox};

const CODE_MARKER: &str = "{{Code}}";
/// EditEval's authors allow 3 s, but some of its own references need 16.
const DEFAULT_TIME_LIMIT_S: u32 = 30;

/// One at a time, since some tests compare running times.
pub fn score(sandbox: &Sandbox, time_limit_s: Option<u32>, cases: &[Case]) -> Result<Vec<f64>> {
    let time_limit = Duration::from_secs(time_limit_s.unwrap_or(DEFAULT_TIME_LIMIT_S).into());
    check_imports(sandbox, cases.iter().map(|case| case.answer.reference))?;
    let passes = |case: &Case| {
        let program = program(&case.text, case.answer.reference)
            .with_context(|| format!("sample {} has no test", case.answer.sample))?;
        Ok(f64::from(
            !case.has(Mark::Empty) && sandbox.run(&program, time_limit)? == Execution::Passed,
        ))
    };
    cases.iter().map(passes).collect()
}

fn program(code: &str, reference: &Reference) -> Option<String> {
    let around = reference
        .program
        .as_deref()
        .filter(|program| program.contains(CODE_MARKER))
        .unwrap_or(CODE_MARKER);
    Some(format!(
        "{}\n\n{}\n\ncheck()\n",
        around.replace(CODE_MARKER, code),
        reference.test.as_ref()?
    ))
}

/// A module that the right answers need, missing here, would otherwise be scored as the model's
/// mistake.
pub fn check_imports<'a>(
    sandbox: &Sandbox,
    references: impl Iterator<Item = &'a Reference>,
) -> Result<()> {
    static IMPORT: LazyRegex = LazyRegex::new(r"(?m)^(?:import (\w+)|from (\w+)[\w.]* import )");
    let mut modules = BTreeSet::new();
    for program in
        references.filter_map(|reference| program(&reference.labels().join("\n"), reference))
    {
        modules.extend(
            IMPORT
                .captures_iter(&program)
                .filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str().to_owned())),
        );
    }
    let check = format!(
        "import importlib.util, sys\nmissing = [m for m in {:?} if not \
         importlib.util.find_spec(m)]\nif missing: sys.exit(' '.join(missing))",
        Vec::from_iter(modules)
    );
    let missing = match sandbox.run(&check, Duration::from_secs(60))? {
        Execution::Passed => return Ok(()),
        Execution::Failed(modules) => modules,
        Execution::TimedOut => String::new(),
    };
    bail!(
        "the tests need Python modules that are missing; run `pip install {missing}`, or set \
         PARIBENCH_PYTHON"
    )
}
