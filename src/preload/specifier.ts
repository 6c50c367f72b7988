/**
 * Matches the end of a path to the preload: the package's export, its file, or a copy that has both `lameduck` and
 * `register` in its name. `lameduck check` and `lameduck drill` use it to recognise the preload in a command.
 */
export const PRELOAD_SPECIFIER = /(?<![^\s/="'])lameduck(\/(dist\/)?|[-_.])register(\.[cm]?js)?(?![^\s"'])/
