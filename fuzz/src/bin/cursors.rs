#![no_main]

use waxwing::fuzz::cursors;

waxwing_fuzz::target!(cursors);
