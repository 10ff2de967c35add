//! Teams for `Svd`, `Eigh` and `Qr`.

use super::{Fit, Problem};
use crate::schedule::Grid;
use crate::{Gpu, TeamChoice};

pub fn threads(_problem: &Problem, _gpu: &Gpu) -> usize {
    1
}

pub fn fit(_problem: &Problem, _threads: usize, _choice: Option<TeamChoice>) -> Option<Fit> {
    None
}

pub fn grid(_problem: &Problem, _gpu: &Gpu) -> Option<(Grid, usize)> {
    None
}
