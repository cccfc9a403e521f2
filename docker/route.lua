-- Routes mammograms and rejection notes from Orthanc to the modality "densa".
-- What has not arrived yet is listed in a file, and is tried until Densa takes it.

local MODALITY = "/modalities/densa"
local REJECTIONS = { ["113001"] = true, ["113037"] = true, ["113038"] = true }
local MAMMOGRAPHY_CLASS = "1.2.840.10008.5.1.4.1.1.1.2"
local BATCH, TRIES, REST_SECONDS = 20, 3, 60

local waiting, refusals, resting_until = {}, {}, {} -- a list of IDs, and two tables by ID
local job, sending, has_failed, has_heartbeat = nil, {}, false, false

local function is_for_densa(tags)
  local modality = tags.Modality or ""
  if tags.Manufacturer == "Densa" then return false end
  if modality == "KO" then
    local title = (tags.ConceptNameCodeSequence or {})[1] or {}
    return REJECTIONS[title.CodeValue or ""]
  end
  local is_plate = modality == "CR" or modality == "DX" or modality == ""
  local part = (tags.BodyPartExamined or ""):upper()
  return modality == "MG" or tags.SOPClassUID == MAMMOGRAPHY_CLASS
    or (is_plate and (part:find("BREAST") or part:find("MAMM")))
end

local function journal_path()
  return (GetOrthancConfiguration().StorageDirectory or "OrthancStorage") .. "/densa-waiting.txt"
end

local function write_journal(mode, line)
  local file, problem = io.open(journal_path(), mode)
  if not file then return print("Route to Densa: " .. problem) end
  file:write(line)
  file:close()
end

local function send_next()
  if job then return end
  local later = {}
  sending = {}
  for _, id in ipairs(waiting) do
    -- After a failure one instance goes at a time, so that a bad one holds up no other.
    if #sending >= (has_failed and 1 or BATCH) or (resting_until[id] or 0) > os.time() then
      table.insert(later, id)
    elseif RestApiGet("/instances/" .. id) then -- otherwise it has been deleted
      table.insert(sending, id)
    end
  end
  waiting = later
  if #sending > 0 then
    local request = DumpJson({ Resources = sending, Synchronous = false }, true)
    local answer = RestApiPost(MODALITY .. "/store", request)
    job = answer and ParseJson(answer).ID
    if not job then
      for _, id in ipairs(sending) do table.insert(waiting, id) end
    end
  elseif #waiting == 0 then
    write_journal("w", "")
  end
end

function Initialize()
  local file, is_owed, listed = io.open(journal_path()), {}, {}
  if not file then return end
  for sign, id in file:read("*a"):gmatch("([+-]) (%S+)\n") do
    is_owed[id] = sign == "+"
    table.insert(listed, id)
  end
  file:close()
  for _, id in ipairs(listed) do
    if is_owed[id] then table.insert(waiting, id) end
    is_owed[id] = false
  end
  send_next()
end

function OnStoredInstance(id, tags)
  if is_for_densa(tags) then
    write_journal("a", "+ " .. id .. "\n")
    table.insert(waiting, id)
  end
  send_next()
end

function OnJobSuccess(finished)
  if finished ~= job then return end
  for _, id in ipairs(sending) do
    write_journal("a", "- " .. id .. "\n")
    refusals[id], resting_until[id] = nil, nil
  end
  job, has_failed = nil, false
  send_next()
end

function OnJobFailure(finished)
  if finished ~= job then return end
  local is_up = RestApiPost(MODALITY .. "/echo", '{"Timeout": 2}')
  for _, id in ipairs(sending) do
    table.insert(waiting, id)
    refusals[id] = (refusals[id] or 0) + (is_up and 1 or 0)
    if is_up and refusals[id] >= TRIES then resting_until[id] = os.time() + REST_SECONDS end
  end
  job, has_failed = nil, true
  if not is_up then
    if has_heartbeat then return end
    os.execute("sleep 0.5") -- Orthanc before 1.11.1 has no timer
  end
  send_next()
end

function OnHeartBeat()
  has_heartbeat = true
  send_next()
end
