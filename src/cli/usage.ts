import { readFileSync } from 'node:fs'
import { type ParseArgsConfig, parseArgs } from 'node:util'
import { LameduckError } from '../common/errors.js'

/** The exit code when there is no verdict. Code 1 is not used for this, since it would blame the service. */
export const COULD_NOT_RUN = 2

export function usageError(message: string): LameduckError {
  return new LameduckError('LAMEDUCK_USAGE', message)
}

/** `parseArgs`, with errors that point to the help of `command`. */
export function parseFlags<Config extends ParseArgsConfig>(
  command: string,
  config: Config,
): ReturnType<typeof parseArgs<Config>> {
  try {
    return parseArgs(config)
  } catch (error) {
    // After its first sentence, Node's message gives advice on "--", which has another meaning here.
    const [problem] = (error as Error).message.split('. ')
    throw usageError(`${problem}. See "${command} --help".`)
  }
}

export function version(): string {
  return JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8')).version
}
