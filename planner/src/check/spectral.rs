//! Decompositions with orthonormal factors: singular values, eigenvalues and QR.

use super::builder::Builder;
use super::step::Outcome;
use super::term::{Axis, batched};
use crate::graph::Value;
use crate::syntax::{Checked, Operand};
use crate::{Action, Uplo};

impl Builder<'_> {
    /// A wide matrix goes through its adjoint: if Aᴴ = U S Vᴴ, then A = V S Uᴴ.
    pub fn gesvd(&mut self, a: &Operand, full: bool) -> Checked<Outcome> {
        let a = self.matrices_to_factor(a, None)?;
        let (batch, m, n) = a.matrices()?;
        let (k, wide) = (&m.shorter(n), m.length < n.length);
        let tall = if wide { self.graph.adjoint(a.value) } else { a.value };
        let [long, s, short, info] = self.factorize(Action::Svd, &[tall]);
        let long = if full && m.length != n.length { self.completed(long) } else { long };
        let (u, v) = if wide { (short, long) } else { (long, short) };
        let vh = self.graph.adjoint(v);
        let of = |value, item: &[&Axis]| self.typed(value, batched(batch, item));
        let (columns, rows) = if full { (m, n) } else { (k, k) };
        let fields = [("u", of(u, &[m, columns])), ("s", of(s, &[k])), ("vh", of(vh, &[rows, n]))];
        Ok(Outcome::new(fields, of(info, &[]), Some(a.value)))
    }

    /// Orthonormal columns, followed by a basis of what they do not span.
    fn completed(&mut self, u: Value) -> Value {
        let last = self.graph.shape(u).len() - 1;
        let (m, n) = (self.graph.shape(u)[last - 1], self.graph.shape(u)[last]);
        let [q, _, _, _] = self.factorize(Action::Qr { pivoting: false, full: true }, &[u]);
        let rest = self.graph.slice(q, last, n, m - n);
        self.concatenated(&[u, rest], last)
    }

    pub fn qr(&mut self, a: &Operand, pivoting: bool) -> Checked<Outcome> {
        let a = self.matrices_to_factor(a, None)?;
        let (batch, m, n) = a.matrices()?;
        let [q, r, columns, info] = self.factorize(Action::Qr { pivoting, full: false }, &[a.value]);
        let (k, of) = (&m.shorter(n), |value, item: &[&Axis]| self.typed(value, batched(batch, item)));
        let mut outcome = Outcome::new([("q", of(q, &[m, k])), ("r", of(r, &[k, n]))], of(info, &[]), Some(a.value));
        if pivoting {
            outcome.fields.insert(2, ("columns", of(columns, &[n]).into()));
        }
        Ok(outcome)
    }

    pub fn eigh(&mut self, a: &Operand, uplo: Uplo) -> Checked<Outcome> {
        let a = self.matrices_to_factor(a, Some(uplo))?;
        let (batch, n) = a.square()?;
        let [values, vectors, info] = self.factorize(Action::Eigh, &[a.value]);
        let of = |value, item: &[&Axis]| self.typed(value, batched(batch, item));
        let fields = [("values", of(values, &[&n])), ("vectors", of(vectors, &[&n, &n]))];
        Ok(Outcome::new(fields, of(info, &[]), Some(a.value)))
    }
}
