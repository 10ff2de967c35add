//! Back end against back end. Those that need a GPU or NVRTC are ignored unless asked for.

mod blocked;
mod expressions;
mod fusion;
mod hostile;
mod products;
mod random;
mod routines;
mod spectral;
mod spills;
mod trial;
mod varying;
mod watched;
