#![no_main]

use waxwing_storage::fuzz::markers;

waxwing_fuzz::target!(markers);
