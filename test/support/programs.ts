import { existsSync } from 'node:fs'
import { delimiter, isAbsolute, join } from 'node:path'

/** The full path of a program on PATH, or of any file if the name is absolute. */
export function findProgram(name) {
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin']
  return (isAbsolute(name) ? [name] : folders.map((folder) => join(folder, name))).find(existsSync)
}

/** For `describe.skipIf(!installed('haproxy', 'apt-get install haproxy'))`. In CI nothing may be skipped. */
export function installed(name, howToGetIt) {
  if (findProgram(name)) return true
  const message = `${name} is not installed. Get it with: ${howToGetIt}`
  if (process.env.CI) throw new Error(message)
  process.stderr.write(`Skipping tests: ${message}\n`)
  return false
}
