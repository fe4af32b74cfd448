//! The PMIx and PMI-1 server of rankrun, without I/O.
