//! Collects figures over the rounds, and prints their medians.

#[derive(Default)]
pub struct Report {
    workload: &'static str,
    rows: Vec<Row>,
}

struct Row {
    workload: &'static str,
    subject: String,
    measure: String,
    goal: Option<Goal>,
    rounds: Vec<f64>,
}

#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

impl Report {
    pub fn begin(&mut self, workload: &'static str) {
        eprintln!("{workload}");
        self.workload = workload;
    }

    pub fn figure(&mut self, subject: &str, measure: &str, value: f64) {
        self.add(subject, measure, None, value);
    }

    /// A figure with a goal. Ratios are taken within a round.
    pub fn verdict(&mut self, measure: &str, goal: Goal, value: f64) {
        self.add("weir", measure, Some(goal), value);
    }

    fn add(&mut self, subject: &str, measure: &str, goal: Option<Goal>, value: f64) {
        eprintln!("  {subject}: {measure}: {}", rounded(value));
        let workload = self.workload;
        match self.rows.iter_mut().find(|row| {
            (row.workload, &*row.subject, &*row.measure) == (workload, subject, measure)
        }) {
            Some(row) => row.rounds.push(value),
            None => self.rows.push(Row {
                workload,
                subject: subject.into(),
                measure: measure.into(),
                goal,
                rounds: vec![value],
            }),
        }
    }

    pub fn print(&mut self) {
        for rows in self.rows.chunk_by_mut(|left, right| left.workload == right.workload) {
            println!("\n{}", rows[0].workload);
            for row in rows {
                let [least, median, most] =
                    [0.0, 0.5, 1.0].map(|share| quantile(&mut row.rounds, share));
                let goal = match row.goal {
                    Some(Goal::AtLeast(bound)) => format!(
                        "  goal >= {bound}: {}",
                        if median >= bound { "met" } else { "MISSED" }
                    ),
                    Some(Goal::AtMost(bound)) => format!(
                        "  goal <= {bound}: {}",
                        if median <= bound { "met" } else { "MISSED" }
                    ),
                    None => String::new(),
                };
                println!(
                    "  {:22} {:52} {:>9}  ({} to {}){goal}",
                    row.subject,
                    row.measure,
                    rounded(median),
                    rounded(least),
                    rounded(most)
                );
            }
        }
    }
}

pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    let index = (values.len().saturating_sub(1) as f64 * share).round() as usize;
    values.get(index).copied().unwrap_or(f64::NAN)
}

/// Three significant digits.
fn rounded(value: f64) -> String {
    let decimals =
        if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) };
    format!("{value:.*}", decimals as usize)
}
