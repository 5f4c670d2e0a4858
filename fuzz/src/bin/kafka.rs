#![no_main]

use waxwing::fuzz::kafka as requests;
use waxwing_storage::kafka::fuzz as batches;

waxwing_fuzz::target!(requests, batches);
