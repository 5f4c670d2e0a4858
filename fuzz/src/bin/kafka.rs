#![no_main]

use waxwing::fuzz::kafka;

waxwing_fuzz::target!(kafka);
