#![no_main]

use waxwing::fuzz::peer;
use waxwing_raft::fuzz as raft;

waxwing_fuzz::target!(peer, raft);
