//! A progress bar on a terminal's standard error, shown only once work has gone on for a while.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use executor::{Entry, Error, Run};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Work that ends sooner than this shows nothing.
const QUIET: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// One phase of work. Dropping it clears the line.
pub struct Progress {
    bar: ProgressBar,
    ticker: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    /// A phase of unknown length.
    pub fn new(phase: &'static str) -> Self {
        Self::styled(phase, None, "{spinner} {msg} ({elapsed})")
    }

    fn styled(phase: &'static str, length: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates are fixed").progress_chars("=> ");
        let bar = ProgressBar::with_draw_target(length, ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_message(phase).with_finish(ProgressFinish::AndClear);
        let ((stop, stopped), shown) = (mpsc::channel::<()>(), bar.clone());
        let ticker = thread::spawn(move || {
            let goes_on = |wait| stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
            if goes_on(QUIET) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                while goes_on(TICK) {
                    shown.tick();
                }
            }
        });
        Self { bar, ticker: Some((stop, ticker)) }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, ticker)) = self.ticker.take() {
            drop(stop);
            let _ = ticker.join();
        }
    }
}

/// Replays entries in order, `rounds` times over, and waits for them.
pub fn replay(phase: &'static str, run: &mut Run, entries: &[Entry], rounds: u64) -> Result<(), Error> {
    let progress = match rounds {
        1 => Progress::new(phase),
        _ => Progress::styled(phase, Some(rounds), "{msg} [{bar:30}] {human_pos}/{human_len} ({eta} left)"),
    };
    // The bar counts finished replays, which takes a wait. Bursts grow until waits cost nothing that shows.
    let (mut done, mut burst) = (0, 1);
    while done < rounds {
        let (start, count) = (Instant::now(), burst.min(rounds - done));
        run.time(entries, count)?;
        done += count;
        progress.bar.set_position(done);
        if start.elapsed() < TICK {
            burst *= 2;
        }
    }
    Ok(())
}
