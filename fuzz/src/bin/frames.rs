#![no_main]

use waxwing_storage::fuzz::frames;

waxwing_fuzz::target!(frames);
