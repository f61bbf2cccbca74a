//! Cuts stretches of time out of a part. What follows moves up, and a row that straddles one keeps its share.

use std::ops::Range;

use super::*;

/// Stretches in order, none touching another.
struct Cuts<'a>(&'a [Range<i64>]);

impl Cuts<'_> {
    fn moved(&self, time_ns: i64) -> i64 {
        let before = self.0.iter().take_while(|cut| cut.start < time_ns);
        time_ns - before.map(|cut| cut.end.min(time_ns) - cut.start).sum::<i64>()
    }

    /// Each of these says whether anything is left.
    fn instant(&self, time_ns: &mut i64) -> bool {
        let old_ns = std::mem::replace(time_ns, self.moved(*time_ns));
        !self.0.iter().any(|cut| cut.contains(&old_ns))
    }

    fn span<'a>(
        &self,
        start_ns: &mut i64,
        end_ns: &mut i64,
        amounts: impl IntoIterator<Item = &'a mut i64>,
    ) -> bool {
        let (old_ns, is_kept) = (*end_ns - *start_ns, self.instant(start_ns));
        *end_ns = self.moved(*end_ns);
        let new_ns = *end_ns - *start_ns;
        amounts.into_iter().for_each(|amount| *amount = clip(*amount, 0..old_ns, &(0..new_ns)));
        is_kept || new_ns > 0
    }

    fn stay(&self, time_ns: &mut i64, duration_ns: &mut i64, weight_ns: &mut i64) -> bool {
        let mut end_ns = *time_ns + *duration_ns;
        self.span(time_ns, &mut end_ns, [&mut *duration_ns, &mut *weight_ns])
            && *duration_ns > 0
            && *weight_ns > 0
    }
}

fn retain<T>(rows: &mut Rows<T>, mut amend: impl FnMut(&mut T) -> bool) {
    rows.settled.retain_mut(&mut amend);
    rows.provisional.retain_mut(amend);
}

impl Part {
    pub fn cut_out(&mut self, cuts: &[Range<i64>]) {
        if cuts.is_empty() {
            return;
        }
        let cuts = Cuts(cuts);
        self.duration_ns = cuts.moved(self.duration_ns);
        self.marks.iter_mut().for_each(|mark| mark.time_ns = cuts.moved(mark.time_ns));
        // A thread with no time left may still be a waker.
        retain(&mut self.threads, |row| {
            (row.start_ns, row.end_ns) = (cuts.moved(row.start_ns), cuts.moved(row.end_ns));
            true
        });
        retain(&mut self.ledger, |row| {
            cuts.span(&mut row.time_ns, &mut row.end_ns, [&mut row.duration_ns, &mut row.count])
        });
        retain(&mut self.samples, |row| cuts.instant(&mut row.time_ns));
        retain(&mut self.waits, |row| {
            let (old_ns, is_kept) =
                (row.duration_ns, cuts.stay(&mut row.time_ns, &mut row.duration_ns, &mut row.weight_ns));
            row.clipped |= row.duration_ns < old_ns;
            is_kept
        });
        retain(&mut self.activity, |row| {
            cuts.stay(&mut row.time_ns, &mut row.duration_ns, &mut { i64::MAX })
        });
        retain(&mut self.releases, |row| cuts.instant(&mut row.time_ns));
        retain(&mut self.contentions, |row| {
            cuts.stay(&mut row.time_ns, &mut row.duration_ns, &mut row.weight_ns)
        });
        retain(&mut self.io, |row| {
            let sums = [&mut row.requests, &mut row.bytes, &mut row.queued_ns, &mut row.device_ns];
            cuts.span(
                &mut row.time_ns,
                &mut row.end_ns,
                sums.into_iter().chain(&mut row.sizes).chain(&mut row.latencies),
            )
        });
        retain(&mut self.requests, |row| cuts.instant(&mut row.time_ns));
        retain(&mut self.counts, |row| cuts.instant(&mut row.time_ns));
        retain(&mut self.placements, |row| cuts.instant(&mut row.time_ns));
        retain(&mut self.resident, |row| cuts.instant(&mut row.time_ns));
        // What ends in a cut has still ended.
        retain(&mut self.allocations, |row| {
            row.time_ns = cuts.moved(row.time_ns);
            cuts.instant(&mut row.allocated_ns)
        });
        // It will not be seen again.
        retain(&mut self.orders, |row| {
            row.time_ns = cuts.moved(row.time_ns);
            true
        });
        retain(&mut self.calls, |row| {
            let duration_ns = row.duration_ns;
            cuts.stay(&mut row.time_ns, &mut row.duration_ns, &mut { i64::MAX })
                && row.duration_ns == duration_ns
        });
        retain(&mut self.system, |row| {
            let amount = (!row.is_level()).then_some(&mut row.value);
            cuts.span(&mut row.time_ns, &mut row.end_ns, amount)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_is_what_lay_outside_the_cuts() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut edges = random.choose_multiple(0..100, 6);
            edges.sort_unstable();
            let cuts: Vec<_> = edges.chunks(2).map(|pair| pair[0]..pair[1]).collect();
            let (start_ns, mut part) = (random.i64(0..50), Part { duration_ns: 100, ..Part::default() });
            let end_ns = start_ns + random.i64(1..50);
            part.ledger.settled.push(Entry {
                time_ns: start_ns,
                end_ns,
                duration_ns: end_ns - start_ns,
                ..Entry::default()
            });
            part.samples.settled = (0..100).map(|time_ns| Sample { time_ns, ..Sample::default() }).collect();
            part.cut_out(&cuts);
            let kept =
                (start_ns..end_ns).filter(|time_ns| !cuts.iter().any(|cut| cut.contains(time_ns))).count();
            assert_eq!(part.ledger.settled.iter().map(|row| row.duration_ns).sum::<i64>(), kept as i64);
            assert!(part.samples.settled.iter().map(|row| row.time_ns).eq(0..part.duration_ns));
        }
    }
}
