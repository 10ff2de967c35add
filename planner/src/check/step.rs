//! Builds one step, and holds what factorizations and solves have in common.

use std::rc::Rc;

use super::builder::Builder;
use super::scope::Meaning;
use super::term::{Array, Axis, Kind, Term};
use crate::graph::Value;
use crate::syntax::{At, Checked, Operand, Operation, Rhs, refuse};
use crate::{Action, Dtype, StepId, Type, Uplo};

/// The field that a step's name alone stands for. Plans cannot name the fields that begin with `#`.
pub const VALUE: &str = "#value";
/// Bools over a batch: where tolerated failures, its own or inherited, have spoiled the step. There may be several.
pub const FAILED: &str = "#failed";
pub const INFO: &str = "info";

/// The factorizations that other steps build on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    Lu,
    Cholesky(Uplo),
}

/// What a step makes.
#[derive(Debug, Default)]
pub struct Outcome {
    pub fields: Vec<(&'static str, Term)>,
    pub batch: Vec<Axis>,
    pub factor: Option<Factor>,
    /// If the step is the source of the failures in its `info`: the matrices that it fails on.
    pub tested: Option<Value>,
}

impl Outcome {
    /// A step of linear algebra, whose batch is the shape of its `info`.
    pub fn new<const N: usize>(fields: [(&'static str, Array); N], info: Array, tested: Option<Value>) -> Self {
        let batch = info.axes.clone();
        let fields = fields.into_iter().chain([(INFO, info)]).map(|(name, array)| (name, array.into())).collect();
        Self { fields, batch, factor: None, tested }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|(field, _)| *field == name)
    }

    pub fn array(&self, name: &str) -> Option<&Array> {
        if let Term::Array(array) = &self.fields[self.position(name)?].1 { Some(array) } else { None }
    }

    pub fn info(&self) -> Option<Value> {
        self.array(INFO).map(|info| info.value)
    }

    /// The fields that plans can name.
    pub fn public(&self) -> impl Iterator<Item = &'static str> + '_ {
        self.fields.iter().map(|(name, _)| *name).filter(|name| !name.starts_with('#'))
    }

    pub fn has(&self, name: &str) -> bool {
        self.public().any(|field| field == name)
    }
}

impl Builder<'_> {
    /// Adds a step, after the steps that it reads.
    pub fn step(&mut self, step: usize) -> Checked<()> {
        let declared = &self.scope.steps[step];
        self.graph.step = StepId(step);
        let mut outcome = self.operation(declared.operation, declared.exposed).at(declared.name.span)?;
        self.conclude(&mut outcome, declared.tolerated);
        self.outcomes.insert(step, Rc::new(outcome));
        self.measure().at(declared.name.span)
    }

    fn operation(&mut self, operation: &Operation, exposed: bool) -> Checked<Outcome> {
        let term = match operation {
            Operation::Getrf { a } => return self.getrf(a, exposed),
            Operation::Lu { factors, pivots } => return self.lu(factors, pivots),
            Operation::Getri { lu } => return self.getri(lu),
            Operation::Getrs { lu, b, op, rhs } => return self.getrs(lu, b, *op, *rhs),
            Operation::Logdet { factor } => return self.logdet(factor),
            Operation::Potrf { a, uplo } => return self.potrf(a, uplo.unwrap_or(Uplo::Lower)),
            Operation::Potrs { factor, b, uplo, rhs } => return self.potrs(factor, b, *uplo, *rhs),
            Operation::Potri { factor, uplo } => return self.potri(factor, *uplo),
            Operation::Trsv { a, b, uplo, op, diag, block_inverses } => {
                let a = self.triangle(a, *uplo, *diag)?.under(*op);
                block_inverses.iter().try_for_each(|inverses| self.block_inverses(&a, inverses).at(inverses.span))?;
                return self.substitution(&[a], b, Some(Rhs::Vector));
            }
            Operation::Trsm { a, b, side, uplo, op, diag } => {
                let a = self.triangle(a, *uplo, *diag)?.under(*op);
                return self.trsm(a, b, *side);
            }
            Operation::Trtri { a, uplo, diag, block } => {
                let a = self.triangle(a, *uplo, *diag)?;
                return self.trtri(&a, block.as_ref());
            }
            Operation::Gesvd { a, full } => return self.gesvd(a, *full == Some(true)),
            Operation::Qr { a, pivoting } => return self.qr(a, *pivoting == Some(true)),
            Operation::Eigh { a, uplo } => return self.eigh(a, uplo.unwrap_or(Uplo::Lower)),
            Operation::Permute { a, axes } => self.watching_names(|this| this.permutation(a, axes))?.into(),
            Operation::Einsum { spec, of } => self.watching_names(|this| this.einsum(spec, of))?.into(),
            Operation::Expr(value) => self.watching_names(|this| this.evaluate(value.tree()?))?,
        };
        Ok(Outcome { fields: vec![(VALUE, term)], ..Outcome::default() })
    }

    /// The step that an operand names, if it is a factorization.
    pub fn factor(&self, operand: &Operand) -> Checked<Option<(usize, Factor)>> {
        let Some(name) = operand.tree()?.name() else { return Ok(None) };
        match self.scope.meaning(name) {
            Some(Meaning::Step(step)) => Ok(self.outcomes[&step].factor.map(|factor| (step, factor))),
            Some(_) => Ok(None),
            None => refuse!(operand.span => "unknown name `{name}`{}", self.scope.offer(name, |_| true)),
        }
    }

    /// The dtype in which a factorization or solve of these terms is done.
    pub fn working_dtype(&self, terms: &[Term]) -> Checked<Dtype> {
        let dtype = self.joint_dtype(terms, Kind::Real, self.real);
        if dtype == Dtype::F16 {
            refuse!("factorizations and solves do not take f16; convert with `cast(x, f32)`");
        }
        Ok(dtype)
    }

    /// Matrices to be factored, which must be square if they are Hermitian, and then have this triangle read.
    /// The result has that triangle as its lower one.
    pub fn matrices_to_factor(&mut self, operand: &Operand, hermitian: Option<Uplo>) -> Checked<Array> {
        let term = self.evaluate(operand.tree()?)?;
        let dtype = self.working_dtype(std::slice::from_ref(&term)).at(operand.span)?;
        let mut a = self.convert(&term, dtype)?;
        a.matrices().at(operand.span)?;
        if let Some(uplo) = hermitian {
            a.square().at(operand.span)?;
            if uplo == Uplo::Upper {
                a.value = self.graph.adjoint(a.value);
            }
        }
        self.watch_matrices(a.value, hermitian.map(|_| Uplo::Lower), false);
        Ok(a)
    }

    /// A factorization or solve. Back ends take no empty matrices, and what those give is known already:
    /// identities where a result has any elements, and no failure.
    pub fn factorize<const N: usize>(&mut self, action: Action, operands: &[Value]) -> [Value; N] {
        let batch = self.graph.shape(operands[0]).len() - action.item_rank();
        if !operands.iter().any(|&x| self.graph.shape(x)[batch..].contains(&0)) {
            return self.graph.act(action, operands);
        }
        // Every length in a result is a length of an operand, so they can be found one longer and cut back.
        let mut types: Vec<Type> = operands.iter().map(|&x| self.graph.ty(x).clone()).collect();
        types.iter_mut().flat_map(|ty| &mut ty.shape[batch..]).for_each(|length| *length += 1);
        let mut results = action.results(&types.iter().collect::<Vec<_>>()).expect("the operands have been checked");
        results.iter_mut().flat_map(|ty| &mut ty.shape[batch..]).for_each(|length| *length -= 1);
        std::array::from_fn(|result| {
            let Type { dtype, shape } = &results[result];
            match shape.len() - batch {
                2 => self.identity(*dtype, shape),
                1 if *dtype == Dtype::I32 => self.graph.iota(shape, batch),
                _ => self.filled(*dtype, shape, 0.0),
            }
        })
    }
}
