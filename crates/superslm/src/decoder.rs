/// The token with the largest logit; a tie goes to the lower id.
pub(crate) fn greedy(logits: &[i32]) -> u32 {
    // Asking whether a run holds anything better vectorises, and it seldom does.
    const RUN: usize = 256;
    let mut best = (i32::MIN, 0);
    for (index, run) in logits.chunks(RUN).enumerate() {
        if run.iter().fold(false, |better, &logit| better | (logit > best.0)) {
            for (token, &logit) in (index * RUN..).zip(run) {
                if logit > best.0 {
                    best = (logit, token);
                }
            }
        }
    }
    best.1 as u32
}

#[cfg(test)]
mod tests {
    use super::greedy;

    #[test]
    fn a_tie_goes_to_the_lower_id() {
        let mut logits = vec![-5; 1000];
        assert_eq!(greedy(&logits), 0);
        (logits[300], logits[301], logits[999]) = (7, 7, 7);
        assert_eq!(greedy(&logits), 300);
        logits[999] = 8;
        assert_eq!(greedy(&logits), 999);
    }
}
