//! A schedule as text, JSON, DOT and SVG.
