//! Just enough of version constraints to guess which stored provider the engine will choose.

/// The numbers of a version, without any pre-release suffix.
pub fn numbers(version: &str) -> Vec<u64> {
    let release = version.trim().trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    release.split('.').map_while(|part| part.parse().ok()).collect()
}

pub fn satisfies(version: &str, constraints: &str) -> bool {
    let padded = |mut numbers: Vec<u64>| {
        numbers.resize(3, 0);
        numbers
    };
    let have = padded(numbers(version));
    let holds = |constraint: &str| {
        let (operator, bound) = constraint.split_at(constraint.find(|c: char| c.is_alphanumeric()).unwrap_or(0));
        let written = numbers(bound);
        let bound = padded(written.clone());
        match operator.trim() {
            ">" => have > bound,
            ">=" => have >= bound,
            "<" => have < bound,
            "<=" => have <= bound,
            "!=" => have != bound,
            "~>" => have >= bound && have.starts_with(&bound[..written.len().clamp(2, 3) - 1]),
            _ => have == bound,
        }
    };
    (!version.contains('-') || constraints.contains(version))
        && constraints.split(',').filter(|constraint| !constraint.trim().is_empty()).all(holds)
}

#[cfg(test)]
mod tests {
    use super::satisfies;

    #[test]
    fn constraints_mean_what_they_do_to_the_engines() {
        assert!(satisfies("3.9.0", "") && satisfies("3.9.0", "~> 3.7") && satisfies("3.7.2", ">= 3, < 3.8, != 3.7.1"));
        assert!(!satisfies("3.9.0", "~> 3.7.0") && !satisfies("4.0.0", "~> 3.7") && !satisfies("4.0.0-beta1", ">= 3"));
    }
}
