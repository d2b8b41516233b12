//! The settings of our tools that change the work done. Results that differ in one are of different
//! tests. The other settings only tune how that work is done, and their effect is what users compare.

/// Those that always have a value.
pub const WORKLOAD: [&str; 3] = ["qp", "connection", "nring"];

/// Those that a record leaves out when they are off.
pub const OUR_FLAGS: [&str; 7] = [
    "headtohead",
    "stream",
    "nocache",
    "onebuffer",
    "send",
    "fresh",
    "u",
];

/// The same, but printed tables tell these too.
pub const FLAGS: [&str; 5] = ["bidirectional", "mcg", "post_list", "mode", "second port"];
