#![no_main]

use waxwing_storage::fuzz::journal;

waxwing_fuzz::target!(journal);
