#!/usr/bin/env node
import { readFileSync } from 'node:fs'
import { LameduckError } from '../lifecycle/errors.js'
import { drillCommand } from './drill.js'
import { schemaCommand } from './schema.js'
import { COULD_NOT_RUN, parseFlags, usageError } from './usage.js'

const HELP = `Usage: lameduck <command>

Commands:
  drill   Rehearse a rollout or a crash under load, and name the cause of every loss
  schema  Print the SQL of the store's tables, for your own migrations

Options:
  -h, --help     Show this help, or after a command, that command's
  -v, --version  Show the version`

async function main(args: string[]): Promise<number> {
  const [command, ...rest] = args
  if (command === 'drill') return drillCommand(rest)
  if (command === 'schema') return schemaCommand(rest)
  if (command && !command.startsWith('-')) throw usageError(`Unknown command "${command}". See "lameduck --help".`)

  const { values } = parseFlags('lameduck', {
    args,
    options: { help: { type: 'boolean', short: 'h' }, version: { type: 'boolean', short: 'v' } },
  })
  if (!values.help && !values.version) throw usageError(HELP)
  console.log(values.help ? HELP : version())
  return 0
}

function version(): string {
  return JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8')).version
}

// A reader that has gone, such as `head`, is no reason to change the exit code.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {})

process.exitCode = await main(process.argv.slice(2)).catch((error: unknown) => {
  console.error(error instanceof LameduckError ? error.message : error)
  return COULD_NOT_RUN
})
