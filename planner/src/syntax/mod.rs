//! RON and expressions, with spans.
