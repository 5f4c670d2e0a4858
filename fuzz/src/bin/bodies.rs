#![no_main]

use waxwing::fuzz::bodies;

waxwing_fuzz::target!(bodies);
