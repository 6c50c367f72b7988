import { invalidOption } from '../common/errors.js'
import { describeThrown, plainFields } from './log-fields.js'

type LogFields = Record<string, unknown>
type LogLevel = 'info' | 'warn' | 'error'

/** lameduck's own log. An error goes in the field `err`. Logging never throws. */
export type Log = Record<LogLevel, (message: string, fields?: LogFields) => void>

// biome-ignore lint/suspicious/noExplicitAny: every logger library types these arguments in its own way
type LogMethod = (...args: any[]) => unknown

/**
 * A logger with a `log` method (console, winston, Nest) is called as `(message, fields)`.
 * One without (pino, bunyan) is called as `(fields, message)`.
 */
export type Logger = { warn: LogMethod; error: LogMethod } & ({ info: LogMethod } | { log: LogMethod })

type LogWriter = (level: LogLevel, message: string, fields: LogFields) => void

export function createLog(logger: Logger | false | undefined): Log {
  const write = logger === false ? printIfUncaught : logger === undefined ? toStderr() : toLogger(logger)
  const methodFor =
    (level: LogLevel) =>
    (message: string, fields: LogFields = {}) => {
      try {
        write(level, message, fields)
      } catch {
        // A logger whose transport has closed must not break the stop.
        printIfUncaught(level, message, fields)
      }
    }
  return { info: methodFor('info'), warn: methodFor('warn'), error: methodFor('error') }
}

function toLogger(logger: Logger): LogWriter {
  const methods: Partial<Record<LogLevel | 'log', LogMethod>> = logger ?? {}
  const method = (level: LogLevel) => (level === 'info' ? (methods.info ?? methods.log) : methods[level])
  if (!method('info') || !method('warn') || !method('error')) {
    throw invalidOption('logger needs info, warn and error methods, as pino and console have. Pass false for no log.')
  }
  const call: LogWriter = (level, message, fields) => {
    if (methods.log) method(level)?.call(logger, message, fields)
    else method(level)?.call(logger, fields, message)
  }
  return (level, message, given) => {
    // Many loggers print only a part of an error, and a logger that uses plain JSON prints none of it.
    const fields = given?.uncaught ? { ...given, detail: describeThrown(given.err) } : given
    try {
      call(level, message, fields)
    } catch (error) {
      if (fitsJson(fields)) throw error
      call(level, message, plainFields(fields))
    }
  }
}

function fitsJson(fields: LogFields): boolean {
  try {
    JSON.stringify(fields)
    return true
  } catch {
    return false
  }
}

function toStderr(): LogWriter {
  if (process.stderr.isTTY) {
    return (level, message, { err }) => {
      const detail = err === undefined || err === null || typeof err === 'string' ? '' : `\n${describeThrown(err)}`
      print(`lameduck: ${level === 'info' ? '' : `${level}: `}${message}${detail}`)
    }
  }
  return (level, msg, fields) => {
    print(
      JSON.stringify({ level, time: new Date().toISOString(), name: 'lameduck', msg, ...plainFields(fields ?? {}) }),
    )
  }
}

/** Node would have printed an uncaught error, so it is printed even if there is no log to take it. */
function printIfUncaught(_level: LogLevel, _message: string, fields: LogFields): void {
  if (fields?.uncaught) print(describeThrown(fields.err))
}

function ignoreError(): void {}

/**
 * A stream emits a failed write's error just after the write's callback. Only that error is ignored, so the app's own
 * writes fail as they would without lameduck.
 */
function print(line: string): void {
  const { stderr } = process
  try {
    stderr.write(`${line}\n`, (error) => {
      if (!error || stderr.listeners('error').includes(ignoreError)) return
      stderr.once('error', ignoreError)
      setImmediate(() => stderr.off('error', ignoreError))
    })
  } catch {
    // On some versions of Node a write to a full disk throws, and there is nowhere left to say so.
  }
}
