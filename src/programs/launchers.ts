const SHELLS = 'sh|ash|dash|bash|ksh|zsh'
const PACKAGE_RUNNERS = 'npm|npx|pnpm|yarn'

export const SHELL = new RegExp(`^(${SHELLS})$`)
/** A process list can show BusyBox's shell under BusyBox's own name, which in a command runs any of its programs. */
export const SHELL_PROCESS = new RegExp(`^(${SHELLS}|busybox)$`)
export const INIT = /^(tini(-static)?(-\w+)?|dumb-init|(docker|podman)-init|catatonit)$/
export const PACKAGE_RUNNER = new RegExp(`^(${PACKAGE_RUNNERS})$`)
/** Matches a whole command line, in which the runner may be a script that Node runs. */
export const PACKAGE_RUNNER_PROCESS = new RegExp(
  String.raw`^(\S*node\s+)?(\S*/)?(${PACKAGE_RUNNERS})(-cli)?(\.c?js)?(\s|$)`,
)
