function OnStoredInstance(id, tags)
  if tags["Modality"] == "MG" then SendToModality(id, "densa") end
end
